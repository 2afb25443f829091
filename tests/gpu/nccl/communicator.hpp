#pragma once

#include "tests/gpu/emulator/device.hpp"
#include "tests/gpu/nccl/call_group.hpp"
#include "tests/gpu/nccl/faults.hpp"
#include "tests/gpu/nccl/launch_log.hpp"

#include <memory>

namespace test::fake_nccl {

using antiphon::nccl::Result;

/// A communicator, with any that have been split from it and share its resources. Its host-side
/// work advances only when it is polled, and a non-blocking launch takes a varying number of polls.
class Communicator : public std::enable_shared_from_this<Communicator> {
 public:
  Communicator(emulator::EmulatedDevice& device, std::string name, int rank, int size);

  [[nodiscard]] Result poll();
  /// Begins a split. A later `poll` calls `on_done`.
  void split(std::function<void()> on_done);
  /// Stops the kernels and the calls of all the communicators, without calling CUDA. Then it waits
  /// for the whole device, as freeing memory would.
  void abort();

  [[nodiscard]] Op create_premul_sum(const void* factor, Type type,
                                     antiphon::nccl::Residence where);
  void destroy(Op op);

  void add(Call call, void* stream);
  /// Begins to launch the calls that have been added.
  [[nodiscard]] Result end_group(bool is_blocking);

 private:
  struct Factor {
    Type type;
    const std::byte* on_device;
    Data on_host;
  };

  struct Launch {
    CallGroup call_group;
    emulator::EmulatedStream* stream;
    std::uint64_t number = 0;  ///< In the `LaunchLog`.
  };

  void require_ready() const;
  [[nodiscard]] bool take_injected_fault(Stage stage);
  void launch();

  // These functions run on the stream's thread.
  void run(Launch launch);
  [[nodiscard]] bool compare_with_peers(const Launch& launch);
  [[nodiscard]] bool move_data(const Launch& launch);

  emulator::EmulatedDevice& device_;
  Faults& faults_;
  LaunchLog& log_;
  int rank_;
  int size_;
  std::uint64_t identity_;
  Mesh mesh_;
  std::function<void()> on_split_;
  std::atomic<int> handles_ = 1;
  bool is_connected_ = false;
  std::map<Op, Factor> factors_;
  int ops_made_ = 0;
  std::optional<Launch> next_;
  std::optional<int> polls_to_launch_;
  int launches_ = 0;
  std::optional<emulator::EmulatedStream::Position> last_end_;
  std::atomic<Result> error_ = Result::success;
  std::atomic<bool> is_aborted_ = false;
};

}  // namespace test::fake_nccl
