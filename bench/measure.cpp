#include "measure.hpp"

#include "buffers.hpp"

#include <algorithm>
#include <ctime>
#include <functional>
#include <thread>
#include <vector>

namespace bench {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

/// The contenders take turns, so that a burst of noise does not affect only one of them.
constexpr int rounds = 5;
constexpr int warm_up_calls = 2;
constexpr int min_calls_per_round = 3;
constexpr int max_calls_per_round = 20'000;

/// A server takes a burst of small messages in each call. It takes only one large message, since
/// the client's buffer would otherwise stay in the server's cache.
constexpr int messages_per_burst = 1024;
constexpr std::size_t max_burst_message_bytes = 1024;

MPI_Datatype mpi_type_of(antiphon::DataType type) {
  switch (type) {
    case antiphon::DataType::f32: return MPI_FLOAT;
    case antiphon::DataType::f64: return MPI_DOUBLE;
    case antiphon::DataType::i32: return MPI_INT32_T;
    default: return MPI_DATATYPE_NULL;
  }
}

int output_blocks(Buffers buffers, int size) {
  return buffers == Buffers::output_blocks || buffers == Buffers::both_blocks ? size : 1;
}
int input_blocks(Buffers buffers, int size) { return buffers >= Buffers::input_blocks ? size : 1; }

/// Times one contender, on buffers of its own.
class Timer {
 public:
  /// `call` has every argument except the buffers.
  Timer(const Operation& operation, Call call, const MeasureOptions& measure_options,
        const Contender& contender)
      : call_(std::move(call)),
        block_bytes_(static_cast<std::size_t>(call_.count) * size_of(measure_options.type)),
        timed_here_(!operation.is_between_pairs() || call_.rank % 2 == 0),
        contender_(&contender) {
    const antiphon::DataType type = measure_options.type;
    const auto make_buffer = [&](int blocks) {
      const auto count = static_cast<std::size_t>(call_.count) * static_cast<std::size_t>(blocks);
      return workspaces_.emplace_back(type, count, measure_options.offset, contender.allocator)
          .buffer();
    };
    const int inputs = input_blocks(operation.buffers, call_.size);
    const int outputs = output_blocks(operation.buffers, call_.size);
    call_.input = contender.buffer != nullptr ? *contender.buffer : make_buffer(inputs);
    call_.output = operation.buffers <= Buffers::in_place ? call_.input : make_buffer(outputs);
    for (int block = 0; block < inputs; ++block) {
      inputs_.emplace_back(type,
                           [&](std::size_t at) { return input_value(call_.rank, block, at); });
    }
    const bool checked =
        operation.expected != nullptr && operation.expected(call_, 0, 0) != Operation::unspecified;
    for (int block = 0; checked && block < outputs; ++block) {
      expected_.emplace_back(type,
                             [&](std::size_t at) { return operation.expected(call_, block, at); });
    }
  }

  void run_round(Seconds duration) {
    // Lets Antiphon's background thread fall asleep, so that it takes no processor time during
    // MPI's turn.
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    for (int index = 1; index < warm_up_calls; ++index) {
      call_once();
    }
    const auto start = Clock::now();
    call_once();
    int calls = static_cast<int>(std::clamp<double>(duration / (Clock::now() - start),
                                                    min_calls_per_round, max_calls_per_round));
    MPI_Bcast(&calls, 1, MPI_INT, 0, MPI_COMM_WORLD);
    for (int index = 0; index < calls; ++index) {
      times_.push_back(call_once());
    }
  }

  /// Writes the median, over calls, of the slowest rank's time. Returns this rank's wrong results.
  long finish() {
    MPI_Allreduce(MPI_IN_PLACE, times_.data(), static_cast<int>(times_.size()), MPI_DOUBLE, MPI_MAX,
                  MPI_COMM_WORLD);
    std::ranges::sort(times_);
    *contender_->microseconds = times_[times_.size() / 2];
    return wrong_;
  }

 private:
  [[nodiscard]] std::span<std::byte> block_of(const antiphon::Buffer& buffer,
                                              std::size_t block) const {
    return {static_cast<std::byte*>(buffer.data()) + (block * block_bytes_), block_bytes_};
  }

  double call_once() {
    ++phase_;
    for (std::size_t block = 0; const Pattern& input : inputs_) {
      input.write(block_of(call_.input, block++), phase_);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    const auto start = Clock::now();
    contender_->perform(call_);
    const std::chrono::duration<double, std::micro> time = Clock::now() - start;
    // No rank starts checking while it could take the processor or the memory bus from another
    // rank's call.
    MPI_Barrier(MPI_COMM_WORLD);
    const auto is_right = [this, block = std::size_t{0}](const Pattern& expected) mutable {
      return expected.matches(block_of(call_.output, block++), phase_);
    };
    wrong_ += std::ranges::all_of(expected_, is_right) ? 0 : 1;
    return timed_here_ ? time.count() / call_.messages : 0;
  }

  std::vector<BenchBuffer> workspaces_;
  Call call_;
  std::size_t block_bytes_;
  std::vector<Pattern> inputs_;
  std::vector<Pattern> expected_;
  bool timed_here_;
  const Contender* contender_;
  std::size_t phase_ = 0;
  std::vector<double> times_;
  long wrong_ = 0;
};

/// The arguments of a call, without its buffers.
Call call_for(const Operation& operation, std::size_t bytes,
              const MeasureOptions& measure_options) {
  Call call{{}, {}, 0, mpi_type_of(measure_options.type), 0, 0, 1, {}, {}};
  if (operation.is_server && bytes <= max_burst_message_bytes) {
    call.messages = messages_per_burst;
  }
  MPI_Comm_rank(MPI_COMM_WORLD, &call.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &call.size);
  const auto blocks =
      static_cast<std::size_t>(operation.buffers >= Buffers::output_blocks ? call.size : 1);
  call.count =
      static_cast<int>(((bytes / antiphon::size_of(measure_options.type)) + blocks - 1) / blocks);
  for (int block = 0; block < static_cast<int>(blocks); ++block) {
    call.counts.push_back(call.count);
    call.offsets.push_back(block * call.count);
  }
  return call;
}

}  // namespace

long time_in_turns(const Operation& operation, std::size_t bytes,
                   const MeasureOptions& measure_options, std::span<const Contender> contenders) {
  std::vector<Timer> timers;
  timers.reserve(contenders.size());
  for (const Contender& contender : contenders) {
    timers.emplace_back(operation, call_for(operation, bytes, measure_options), measure_options,
                        contender);
  }
  for (int round = 0; round < rounds; ++round) {
    for (Timer& timer : timers) {
      timer.run_round(measure_options.duration / rounds);
    }
  }
  long wrong = 0;
  for (Timer& timer : timers) {
    wrong += timer.finish();
  }
  MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
  return wrong;
}

Row measure(const Operation& operation, std::size_t bytes, const MeasureOptions& measure_options) {
  const Call call = call_for(operation, bytes, measure_options);
  Row row;
  row.operation = operation.name;
  row.count = static_cast<std::size_t>(call.count) * call.counts.size();
  row.bytes = row.count * antiphon::size_of(measure_options.type);

  std::vector<Contender> contenders;
  if (const auto& group = measure_options.group) {
    const auto* const allocator =
        measure_options.shared_buffers ? measure_options.runtime : nullptr;
    contenders.push_back(
        {[&](const Call& own) { operation.antiphon(own, *group); }, &row.antiphon, allocator});
  }
  const auto add_mpi = [&](bool wanted, void (*perform)(const Call&), std::optional<double>& time) {
    if (wanted && perform != nullptr && call.mpi_type != MPI_DATATYPE_NULL) {
      contenders.push_back({perform, &time});
    }
  };
  add_mpi(measure_options.with_blocking_mpi, operation.mpi_blocking, row.mpi_blocking);
  add_mpi(measure_options.with_nonblocking_mpi, operation.mpi_nonblocking, row.mpi_nonblocking);
  row.wrong = time_in_turns(operation, bytes, measure_options, contenders);
  return row;
}

double measure_waiting(const antiphon::Group& world, Seconds duration) {
  world.barrier().get();
  const std::clock_t processor_start = std::clock();
  const auto start = Clock::now();
  if (world.rank() == 0) {
    std::this_thread::sleep_for(duration);
  }
  world.barrier().get();
  const Seconds used(static_cast<double>(std::clock() - processor_start) / CLOCKS_PER_SEC);
  return world.all_reduce(100 * (used / (Clock::now() - start)), antiphon::ReduceOp::MAX).get();
}

}  // namespace bench
