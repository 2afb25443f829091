#include "tests/gpu/nccl/communicator.hpp"

#include <unistd.h>

#include <cstdlib>
#include <cstring>

namespace test::fake_nccl {
namespace {

using emulator::EmulatedDevice;
using emulator::require;

template <class T>
T& per_gpu(int gpu) {
  static auto& all = *new std::vector<T>(static_cast<std::size_t>(EmulatedDevice::count()));
  return all.at(static_cast<std::size_t>(gpu));
}

/// The description of a launch, which ranks exchange and compare before any data.
struct LaunchHeader {
  std::uint64_t gpu;  ///< Equal for ranks that NCCL sees on the same device.
  std::uint64_t log;  ///< Identifies the `LaunchLog` that `number` belongs to.
  std::uint64_t number;
  std::size_t signature;  ///< A hash.
};

/// Whether kernels start in the order of their launches. Otherwise, the first to be reached by its
/// stream starts first.
bool is_launch_order_implicit() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets it
  return std::getenv("NCCL_LAUNCH_ORDER_IMPLICIT") != nullptr;
}

std::uint64_t identity_of(const EmulatedDevice& device) {
  const char* const host = std::getenv("NCCL_HOSTID");  // NOLINT(concurrency-mt-unsafe)
  return std::hash<std::string>()(host != nullptr ? host : "") +
         static_cast<std::uint64_t>(device.index());
}

}  // namespace

Faults& faults_of(int gpu) { return per_gpu<Faults>(gpu); }

Communicator::Communicator(EmulatedDevice& device, std::string name, int rank, int size)
    : device_(device),
      faults_(faults_of(device.index())),
      log_(per_gpu<LaunchLog>(device.index())),
      rank_(rank),
      size_(size),
      identity_(identity_of(device)),
      mesh_(std::move(name), rank, size) {
  ++faults_.communicators;
}

bool Communicator::take_injected_fault(Stage stage) {
  const bool is_injected = faults_.failure.compare_exchange_strong(stage, Stage::none);
  if (is_injected) {
    error_ = Result::system_error;
  }
  return is_injected;
}

Result Communicator::poll() {
  if (error_ == Result::success && !is_connected_ && !take_injected_fault(Stage::connecting)) {
    is_connected_ = mesh_.connect();
  }
  if (error_ == Result::success && polls_to_launch_ && (*polls_to_launch_)-- == 0) {
    launch();
  }
  if (on_split_) {
    std::exchange(on_split_, nullptr)();
    return Result::in_progress;
  }
  const bool is_busy = !is_connected_ || polls_to_launch_;
  return error_ != Result::success ? error_.load()
         : is_busy                 ? Result::in_progress
                                   : Result::success;
}

void Communicator::split(std::function<void()> on_done) {
  require_ready();
  ++handles_;
  ++faults_.threads_started;
  on_split_ = std::move(on_done);
}

void Communicator::abort() {
  if (on_split_) {
    std::exchange(on_split_, nullptr)();
  }
  if (polls_to_launch_) {
    next_->stream->set_reserved(false);
  }
  is_aborted_ = true;
  is_aborted_.notify_all();
  mesh_.shut_down();
  log_.end(0);
  device_.wait_for_context();
  device_.synchronise();
  if (--handles_ == 0) {
    --faults_.communicators;
  }
}

void Communicator::require_ready() const {
  require(is_connected_ && !polls_to_launch_ && !on_split_,
          "a communicator was used while a call was in progress");
}

Op Communicator::create_premul_sum(const void* factor, Type type, antiphon::nccl::Residence where) {
  require_ready();
  const auto* const bytes = static_cast<const std::byte*>(factor);
  const auto op = static_cast<Op>(static_cast<int>(Op::average) + 1 + ops_made_++ + (rank_ * 1000));
  factors_[op] = where == antiphon::nccl::Residence::device
                     ? Factor{type, device_.resolve(factor), {}}
                     : Factor{type, nullptr, Data(bytes, bytes + size_of(type))};
  return op;
}

void Communicator::destroy(Op op) {
  require_ready();
  require(factors_.erase(op) == 1, "an operator was destroyed that the communicator does not have");
}

void Communicator::add(Call call, void* stream) {
  require_ready();
  if (call.op > Op::average) {
    const auto factor = factors_.find(call.op);
    require(factor != factors_.end() && factor->second.type == call.type,
            "an operator was used with another communicator or type than its own");
    call.op = Op::sum;
    call.device_factor = factor->second.on_device;
    call.host_factor = factor->second.on_host;
  }
  call.from = device_.resolve(call.from);
  call.to = device_.resolve(call.to);
  emulator::EmulatedStream& queue = device_.stream(stream);
  if (!next_) {
    next_ = {{rank_, size_}, &queue};
  }
  require(next_->stream == &queue, "a group has several streams, which is not modelled");
  next_->call_group.add(std::move(call));
}

Result Communicator::end_group(bool is_blocking) {
  if (!next_) {
    return Result::success;
  }
  device_.wait_for_context();
  if (is_blocking) {
    launch();
    return error_;
  }
  ++faults_.threads_started;
  next_->stream->set_reserved(true);
  polls_to_launch_ = (launches_++ + 2) % 3;
  return poll();
}

void Communicator::launch() {
  if (take_injected_fault(Stage::blocking)) {
    is_aborted_.wait(false);
    return;
  }
  if (take_injected_fault(Stage::launching)) {
    return;
  }
  Launch launch = *std::exchange(next_, std::nullopt);
  emulator::EmulatedStream& stream = *launch.stream;
  const bool is_captured = stream.capture() != nullptr;
  launch.number = is_launch_order_implicit() && !is_captured ? log_.begin() : 0;
  if (polls_to_launch_) {
    polls_to_launch_.reset();
    stream.set_reserved(false);
  }
  stream.push([self = shared_from_this(), launch = std::move(launch), previous = last_end_] {
    if (previous) {
      previous->wait();
    }
    self->run(launch);
  });
  if (!is_captured) {
    last_end_ = stream.end();
  }
  ++faults_.launches;
}

void Communicator::run(Launch launch) {
  launch.number = launch.number != 0 ? launch.number : log_.begin();
  ++faults_.kernels;
  const auto end_kernel = [&](Launch* own) {
    log_.end(own->number);
    --faults_.kernels;
  };
  const std::unique_ptr<Launch, decltype(end_kernel)> at_exit(&launch, end_kernel);
  bool hangs = true;
  try {
    if (error_ == Result::success && !take_injected_fault(Stage::running)) {
      if (compare_with_peers(launch) && move_data(launch)) {
        return;
      }
      hangs = faults_.on_peer_loss != OnPeerLoss::ends_with_garbage;
      if (faults_.on_peer_loss == OnPeerLoss::reports) {
        error_ = Result::remote_error;
      }
    }
  } catch (const emulator::Violation&) {
    error_ = Result::invalid_usage;
  }
  if (hangs) {
    is_aborted_.wait(false);
  }
  mesh_.shut_down();  // The sockets may be in the middle of a message.
  launch.call_group.corrupt_outputs();
}

bool Communicator::compare_with_peers(const Launch& launch) {
  const auto log =
      (static_cast<std::uint64_t>(getpid()) << 16U) + static_cast<std::uint64_t>(device_.index());
  std::map<int, LaunchHeader> own;
  Payloads payloads;
  for (const auto& [peer, signature] : launch.call_group.signatures()) {
    own[peer] = {identity_, log, launch.number, std::hash<std::string>()(signature)};
    const auto bytes = std::as_bytes(std::span(&own[peer], 1));
    payloads[peer].assign(bytes.begin(), bytes.end());
  }
  const auto answers = mesh_.exchange(payloads, is_aborted_);
  for (const auto& [peer, answer] : answers.value_or(Payloads())) {
    LaunchHeader theirs{};
    std::memcpy(&theirs, answer.data(), sizeof theirs);
    require(theirs.gpu != identity_, "two ranks of a communicator share a GPU");
    require(theirs.signature == own[peer].signature,
            "two ranks differ in their calls, counts, types, operators or roots");
    log_.compare(launch.number, theirs.log, theirs.number);
  }
  return answers.has_value();
}

bool Communicator::move_data(const Launch& launch) {
  log_.await_turn(launch.number, is_aborted_);
  Payloads payloads = launch.call_group.pack();
  auto own = payloads.extract(rank_);
  auto received = mesh_.exchange(payloads, is_aborted_);
  if (received) {
    received->insert(std::move(own));
    launch.call_group.unpack(*received);
  }
  return received.has_value();
}

}  // namespace test::fake_nccl
