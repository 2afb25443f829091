#pragma once

#include <antiphon/error.hpp>

#include "actors/gpu/staging.hpp"
#include "actors/protocol/frames.hpp"
#include "actors/routing/router.hpp"

#include <functional>
#include <memory>
#include <optional>
#include <vector>

namespace antiphon {

enum class Progress : std::uint8_t {
  blocked,  ///< Waiting for a chunk, for room for one, or for a GPU.
  yielded,  ///< Could go on, but has had its share.
  done,
};

/// The bytes that a job moves before it lets the links be polled: some tens of microseconds.
inline constexpr std::size_t slice_bytes = mebibyte;

/// The size of the chunks in which `total_bytes` go from one rank to another.
std::size_t one_way_chunk_bytes(std::size_t total_bytes, std::size_t most) noexcept;

/// The moving of one large operation's data. It holds all the state of that work, so the actor
/// that it is mailed to needs none; and it is mailed again only after it has yielded or blocked.
class Job : public std::enable_shared_from_this<Job> {
 public:
  /// Gets the failure, if there was one.
  using OnFinished = std::function<void(const std::optional<Error>&)>;

  /// A job for a worker has no `peer`; any other goes to that peer's transport actor.
  Job(Router& router, StreamId stream, std::optional<int> peer) noexcept
      : router_(router), stream_(stream), peer_(peer) {}
  virtual ~Job() = default;

  [[nodiscard]] std::optional<int> peer() const noexcept { return peer_; }
  /// Such a job goes to the NCCL transport actor instead.
  [[nodiscard]] virtual bool uses_nccl() const noexcept { return false; }

  // For the rank actor.
  /// Registers the job, so that it gets the chunks of its stream if it `receives`.
  void open(bool receives, OnFinished on_finished);
  void wake();
  /// From now on it touches no buffer, no peer's read of one counts, and it reports nothing.
  void abandon() noexcept;
  /// Answers `Mail::finished`.
  void report();

  /// Answers `Mail::advance`.
  void run();

  // For the router.
  void chunk_on(Port& port);
  void room_on(int peer);
  /// Wakes the job if its GPU has come further. Returns whether it need not be asked again.
  bool check_gpu();

 protected:
  /// Throws to fail the job.
  virtual Progress advance() = 0;
  /// Hears that a chunk of the stream is at the front of `port`. The job must take it soon.
  virtual void note_chunk(Port& /*port*/) {}

  /// Hears that the job has ended, or has been abandoned.
  virtual void on_close() noexcept {}

  [[nodiscard]] Router& router() const noexcept { return router_; }
  [[nodiscard]] bool is_open() const noexcept { return open_; }
  /// For a job that works on the GPU of `operation`. It is then woken when that has come further.
  Staging& stage(std::shared_ptr<Operation> operation);

  /// Lets peers read `bytes` in place, if they are in the heap. Returns whether they are.
  bool lend(Bytes bytes);
  void end_loans() noexcept { leases_.clear(); }
  /// Returns false, and has the job woken later, if the link has no room for such a chunk.
  bool has_room_on(int peer, std::size_t body_bytes);
  /// Returns false, and has the job woken later, until the link has taken it: call it again then,
  /// with the same data. If `bytes` stay in their place until then, they are never copied.
  bool send_chunk(int peer, std::uint64_t segment, Bytes bytes, bool stay);

  /// The frame at the front of `peer`'s link, if it is a chunk of this job's. Its body may be
  /// unread.
  [[nodiscard]] const Frame* own_chunk(int peer);
  /// That chunk, once it is whole. A link that must copy its body anyway puts it in `place`.
  [[nodiscard]] const Frame* whole_chunk(int peer, MutableBytes place);
  /// A chunk's data, wherever it lies.
  [[nodiscard]] Bytes data_of(int peer, const Frame& chunk);
  /// Whether what has been read of `data_of(chunk)` counts. If not, the peer has given up, and a
  /// frame that says why is on its way.
  [[nodiscard]] bool read_was_valid(int peer, const Frame& chunk);

 private:
  /// A chunk that a link is still reading.
  struct Departing {
    Port* port;
    std::uint64_t segment;
    std::uint64_t ticket;
  };

  void close() noexcept;
  void wait_for_room(int peer, std::size_t body_bytes);

  Router& router_;
  StreamId stream_;
  std::optional<int> peer_;
  OnFinished on_finished_;
  std::optional<Error> failure_;
  std::vector<Lease> leases_;
  std::vector<int> wants_room_on_;
  std::vector<Port*> landing_ports_;
  std::vector<Departing> departing_;
  std::unique_ptr<Staging> staging_;
  bool is_watched_ = false;  ///< The router is asking about its GPU.
  bool open_ = false;
  bool receives_ = false;
  bool mailed_ = false;
};

}  // namespace antiphon
