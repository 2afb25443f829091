#include "actors/worker/worker.hpp"

#include "actors/worker/chunked_io.hpp"
#include "runtime/kernels/float_mode.hpp"
#include "transport/endpoint.hpp"

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace antiphon {
namespace {

/// Sends and receives the frames of a signature check, which carry a small collective's data.
class SignatureIo final : public StepIo {
 public:
  explicit SignatureIo(const message::AdvanceCollective& request) noexcept
      : request_(request), task_(*request.task), check_(task_.check), lent_frame_(request.frame) {}

  /// Goes as far as the frames that have arrived allow. Returns whether the check is done. A small
  /// collective is then done too.
  bool advance() {
    // A small collective's schedule sends the same frames as the check, so its executor drives the
    // check. Once the check has found a difference, the remaining frames carry no data.
    if (task_.executor && !task_.is_chunked) {
      Progress progress = Progress::yielded;
      while (check_.carries_payload() && progress == Progress::yielded) {
        progress = task_.executor->advance(*this);
      }
      if (check_.carries_payload()) {
        return progress == Progress::done;
      }
    }
    while (!check_.is_done()) {
      const int rank = check_.step().peer;
      if (check_.step().sends() ? !send(rank, 0, {}, true) : !(read(rank) && release(rank))) {
        return false;
      }
    }
    return true;
  }

  /// Copies the frame that is still on its link into the inbox, unless it has been used.
  void store_unused_frame() {
    if (lent_frame_ != nullptr) {
      request_.inbox->signatures.push_back({request_.frame_source, StoredFrame(*lent_frame_)});
    }
  }

  [[nodiscard]] bool has_unsent_frames() const {
    return std::ranges::any_of(task_.members.barrier_pattern(), [this](const Step& step) {
      return step.sends() && !endpoint_of(step.peer)->has_sent_all();
    });
  }

 private:
  [[gnu::hot, gnu::flatten]] bool send(int rank, std::uint64_t /*segment*/, Bytes data,
                                       bool /*is_stable*/) override {
    assert(check_.step().sends() && check_.step().peer == rank);
    Endpoint* const endpoint = endpoint_of(rank);
    if (endpoint == nullptr) {
      return false;
    }
    if (const MismatchReport* const report = check_.report()) [[unlikely]] {
      endpoint->send({object_bytes(check_.header()), report->encode()});
    } else {
      endpoint->send({object_bytes(check_.header()), data});
    }
    check_.finish_step();
    return true;
  }

  [[gnu::hot, gnu::flatten]] std::optional<Bytes> receive(int rank, std::uint64_t /*segment*/,
                                                          MutableBytes /*place*/) override {
    const Frame* const frame = read(rank);
    if (frame != nullptr && !check_.carries_payload()) {
      release(rank);
      return std::nullopt;
    }
    return frame != nullptr ? std::optional(frame->body) : std::nullopt;
  }

  /// Gives the check the oldest frame from `rank`, if there is one, and returns that frame.
  const Frame* read(int rank) {
    assert(check_.step().receives() && check_.step().peer == rank);
    const PeerId peer = task_.members.peer(rank);
    auto& signatures = request_.inbox->signatures;
    stored_ = std::ranges::find(signatures, peer, &CollectiveInbox::StoredSignature::peer);
    if (stored_ != signatures.end()) {
      frame_ = &stored_->frame.frame();
    } else if (lent_frame_ != nullptr && peer == request_.frame_source) {
      frame_ = lent_frame_;
    } else {
      frame_ = poll_link(peer);
    }
    if (frame_ != nullptr) {
      check_.receive(*frame_);
    }
    return frame_;
  }

  /// The frame at the front of a shared-memory link to `peer`, if it belongs to this check.
  [[nodiscard]] const Frame* poll_link(PeerId peer) const {
    Endpoint* const endpoint = (*request_.endpoints)[static_cast<std::size_t>(peer)];
    if (endpoint == nullptr || endpoint->is_frame_lent() || endpoint->is_disconnected() ||
        !endpoint->is_shared_memory()) {
      return nullptr;
    }
    for (int polls = 0; polls < request_.link_polls; ++polls) {
      if (const Frame* const frame = endpoint->peek()) {
        return is_signature_of(check_.header().context, *frame) ? frame : nullptr;
      }
      cpu_relax();
    }
    return nullptr;
  }

  bool release(int rank) override {
    if (stored_ != request_.inbox->signatures.end()) {
      request_.inbox->signatures.erase(stored_);
    } else if (frame_ == lent_frame_) {
      lent_frame_ = nullptr;
    } else {
      endpoint_of(rank)->pop(*frame_);
    }
    check_.finish_step();
    return true;
  }

  [[nodiscard]] Endpoint* endpoint_of(int rank) const noexcept {
    return find_endpoint(*request_.endpoints, task_, rank);
  }

  const message::AdvanceCollective& request_;
  CollectiveTask& task_;
  SignatureCheck& check_;
  const Frame* lent_frame_;

  // From `read` until `release`.
  const Frame* frame_ = nullptr;
  std::vector<CollectiveInbox::StoredSignature>::iterator stored_;  ///< Or the inbox's end.
};

/// Makes what the task needs for its next phase, unless that has been done.
void set_up(CollectiveTask& task, const EndpointTable& endpoints) {
  if (task.is_chunked && !task.chunked_io) {
    task.chunked_io = std::make_shared<ChunkedIo>(task, endpoints);
  }
  if (task.plan && !task.executor) {
    task.executor.emplace(*task.operands, task.arithmetic, *task.plan);
  }
  if (task.needs_backup && task.backup.empty()) {
    task.backup.resize(task.operands->input.memory.size());
    task.operands->input.memory.read(0, task.backup);
  }
}

/// Returns `done` at the end of the signature check, and for a chunked collective once more at the
/// end of its schedule.
Progress advance(const message::AdvanceCollective& request) {
  CollectiveTask& task = *request.task;
  set_up(task, *request.endpoints);
  SignatureIo io(request);
  if (task.is_exchanging_chunks) {
    io.store_unused_frame();
    const Progress progress = task.chunked_io->advance(*request.inbox, *request.endpoints);
    if (progress == Progress::done) {
      task.chunked_io.reset();
    }
    return progress;
  }

  const bool is_done = io.advance();
  io.store_unused_frame();
  if (!is_done) {
    if (task.is_chunked) {
      task.chunked_io->store_early_chunks(*request.inbox, *request.endpoints);
    }
    return Progress::blocked;
  }
  if (task.needs_backup && task.check.mixes_host_and_gpu()) {
    task.operands->input.memory.write(0, task.backup);
  }
  task.has_unsent_frames = task.is_chunked || io.has_unsent_frames();
  return Progress::done;
}

std::optional<Error> reduce(const detail::CustomReduction& function, CustomOperands& operands) {
  const char* origin = "";
  try {
    operands.wait_until_loaded();
    origin = "a custom reduction threw: ";
    const DefaultFloatMode float_mode;
    function.combine(operands.left.data(), operands.right.data(),
                     operands.left.size() / function.type.size());
    return std::nullopt;
  } catch (...) {
    const Error error = Error::from(std::current_exception());
    return failure(error.code(), origin + error.reason());
  }
}

}  // namespace

[[gnu::hot, gnu::flatten]] void Worker::on(const message::AdvanceCollective& request) {
  message::CollectiveAdvanced reply{request.task->collective->context, Progress::blocked, {}};
  try {
    reply.progress = advance(request);
  } catch (...) {
    reply.error = current_error();
  }
  send(request.reply_to, std::move(reply));
}

void Worker::on(const message::CloseCollective& request) {
  if (request.task->chunked_io) {
    request.task->chunked_io->close();
  }
}

void Worker::on(message::ReduceCustom& request) {
  CustomOperands& operands = *request.collective->custom_operands;
  auto error = operands.is_cancelled ? std::nullopt : reduce(*request.function, operands);
  request.function.reset();
  request.guard.reset();
  post(request.reply_to, message::CustomReduced{request.collective, std::move(error)});
}

void Worker::on(const message::RunHook& request) {
  request.result->emplace((request.hook->*request.member)(std::move(*request.bucket)));
}

}  // namespace antiphon
