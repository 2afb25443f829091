#include "measure.hpp"

#include "workspace.hpp"

#include <algorithm>
#include <ctime>
#include <functional>
#include <thread>
#include <vector>

namespace bench {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

/// Contenders take turns, so that a noisy moment does not fall on one of them alone.
constexpr int rounds = 5;
constexpr int warm_up_calls = 2;
constexpr int min_calls_per_round = 3;
constexpr int max_calls_per_round = 20'000;

MPI_Datatype mpi_type_of(antiphon::DataType type) {
  switch (type) {
    case antiphon::DataType::f32: return MPI_FLOAT;
    case antiphon::DataType::f64: return MPI_DOUBLE;
    case antiphon::DataType::i32: return MPI_INT32_T;
    default: return MPI_DATATYPE_NULL;
  }
}

/// One implementation of an operation, with a buffer of its own.
class Contender {
 public:
  using Perform = std::function<void(const Call&)>;

  Contender(const Operation& operation, Workspace workspace, Perform perform,
            std::optional<double>& result)
      : workspace_(std::move(workspace)),
        call_(call_on(workspace_.buffer())),
        input_(type(), [this](std::size_t at) { return input_value(call_.rank, at); }),
        expected_(type(),
                  [&](std::size_t at) { return operation.expected(call_.rank, call_.size, at); }),
        timed_here_(!operation.is_round_trip || call_.rank % 2 == 0),
        perform_(std::move(perform)),
        result_(&result) {}

  void run_round(Seconds duration) {
    // Lets Antiphon's background thread fall asleep, so that it takes nothing from MPI's turn.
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
    *result_ = times_[times_.size() / 2];
    return wrong_;
  }

 private:
  static Call call_on(const antiphon::Buffer& data) {
    Call call{data, mpi_type_of(data.type().data_type()), 0, 0};
    MPI_Comm_rank(MPI_COMM_WORLD, &call.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &call.size);
    return call;
  }

  [[nodiscard]] antiphon::DataType type() const { return call_.data.type().data_type(); }

  double call_once() {
    input_.write(workspace_.bytes(), ++phase_);
    MPI_Barrier(MPI_COMM_WORLD);
    const auto start = Clock::now();
    perform_(call_);
    const std::chrono::duration<double, std::micro> time = Clock::now() - start;
    // So that no rank's checking takes the processor or the memory bus from another's call.
    MPI_Barrier(MPI_COMM_WORLD);
    wrong_ += expected_.matches(workspace_.bytes(), phase_) ? 0 : 1;
    return timed_here_ ? time.count() : 0;
  }

  Workspace workspace_;
  Call call_;
  Pattern input_;
  Pattern expected_;
  bool timed_here_;
  Perform perform_;
  std::optional<double>* result_;
  std::size_t phase_ = 0;
  std::vector<double> times_;
  long wrong_ = 0;
};

}  // namespace

Row measure(const Operation& operation, std::size_t bytes, const Method& method) {
  Row row;
  row.operation = operation.name;
  row.count = bytes / antiphon::size_of(method.type);
  row.bytes = row.count * antiphon::size_of(method.type);

  std::vector<Contender> contenders;
  const auto workspace = [&](bool shared) {
    return Workspace(method.type, row.count, shared ? method.runtime : nullptr);
  };
  if (method.runtime != nullptr) {
    contenders.emplace_back(
        operation, workspace(method.shared_buffers),
        [&operation, world = method.runtime->world()](const Call& call) {
          operation.antiphon(call, world);
        },
        row.antiphon);
  }
  if (method.with_mpi && mpi_type_of(method.type) != MPI_DATATYPE_NULL) {
    contenders.emplace_back(operation, workspace(false), operation.mpi_blocking, row.mpi_blocking);
    contenders.emplace_back(operation, workspace(false), operation.mpi_nonblocking,
                            row.mpi_nonblocking);
  }

  for (int round = 0; round < rounds; ++round) {
    for (Contender& contender : contenders) {
      contender.run_round(method.duration / rounds);
    }
  }
  for (Contender& contender : contenders) {
    row.wrong += contender.finish();
  }
  MPI_Allreduce(MPI_IN_PLACE, &row.wrong, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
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
