// How fast a server takes messages, and matches them.

#include <antiphon/mpi.hpp>

#include "scenarios.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdint>

namespace bench {
namespace {

using antiphon::Group;
using antiphon::Tag;

/// Checks that each sender's numbers come in order.
class SequenceChecker {
 public:
  SequenceChecker(int ranks, std::int64_t each)
      : next_(static_cast<std::size_t>(ranks)), left_((ranks - 1) * each) {}

  void add(int source, std::int64_t number) {
    require(number == next_[static_cast<std::size_t>(source)]++, "server_rate");
    --left_;
  }
  [[nodiscard]] std::int64_t left() const noexcept { return left_; }

 private:
  std::vector<std::int64_t> next_;
  std::int64_t left_;
};

void serve_by_stream(const Group& world, SequenceChecker& checker) {
  const antiphon::MessageStream stream = world.recv_stream(antiphon::any_source);
  stream
      .for_each([&](const antiphon::Message& message) {
        checker.add(message.source(), message.value<std::int64_t>());
        if (checker.left() == 0) {
          stream.stop();
        }
      })
      .get();
}

void serve_by_recv(const Group& world, SequenceChecker& checker) {
  for (std::int64_t number = 0; checker.left() > 0;) {
    const int source = world.recv_any_source(number).get().source;
    checker.add(source, number);
  }
}

/// Keeps `window` receives posted.
template <std::int64_t window>
void serve_by_irecv(const Group& /*world*/, SequenceChecker& checker) {
  std::array<std::int64_t, window> numbers{};
  std::array<MPI_Request, window> requests{};
  const auto post = [&](std::size_t slot) {
    MPI_Irecv(&numbers[slot], 1, MPI_INT64_T, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &requests[slot]);
  };
  for (std::size_t slot = 0; slot < window; ++slot) {
    post(slot);
  }
  for (std::size_t slot = 0; checker.left() > 0; slot = (slot + 1) % window) {
    MPI_Status status;
    MPI_Wait(&requests[slot], &status);
    checker.add(status.MPI_SOURCE, numbers[slot]);
    if (checker.left() >= window) {
      post(slot);
    }
  }
}

/// The seconds for each match, when rank 1's messages find `count` posted receives on rank 0, or
/// the receives find `count` unexpected messages. The newest entry is matched first, which is the
/// worst case for a list.
double match_once(const Group& world, int count, bool receives_wait) {
  std::vector<int> numbers(static_cast<std::size_t>(count));
  std::vector<antiphon::Future<antiphon::Status>> receives(world.rank() == 0 ? numbers.size() : 0);
  const auto take_part = [&](int rank, bool backwards) {
    for (int index = 0; index < count && world.rank() == rank; ++index) {
      const auto tag = static_cast<std::size_t>(backwards ? count - 1 - index : index);
      if (rank == 0) {
        receives[tag] = world.recv(numbers[tag], antiphon::any_source, Tag{tag});
      } else {
        numbers[tag] = static_cast<int>(tag);
        world.send(numbers[tag], 0, Tag{tag}).get();
      }
    }
    world.barrier().get();
  };
  take_part(receives_wait ? 0 : 1, /*backwards=*/false);
  const double seconds = seconds_of([&] { take_part(receives_wait ? 1 : 0, /*backwards=*/true); });
  for (std::size_t tag = 0; tag < receives.size(); ++tag) {
    require(receives[tag].get().tag == Tag{numbers[tag]}, "match_cost");
  }
  return seconds / count;
}

}  // namespace

std::vector<Metric> server_rate(const Group& world, const MeasureOptions& measure_options) {
  struct Implementation {
    const char* name;
    bool is_mpi;
    void (*serve)(const Group&, SequenceChecker&);
    std::vector<double> rates{};  // NOLINT(readability-redundant-member-init)
  };
  std::array implementations{Implementation{"recv_stream", false, serve_by_stream},
                             Implementation{"recv_any_source", false, serve_by_recv},
                             Implementation{"MPI_Irecv, 1 posted", true, serve_by_irecv<1>},
                             Implementation{"MPI_Irecv, 64 posted", true, serve_by_irecv<64>}};
  const auto each = 1000 + static_cast<std::int64_t>(1e6 * measure_options.duration.count());
  for (int round = 0; round < rounds_for(measure_options); ++round) {
    for (Implementation& implementation : implementations) {
      SequenceChecker checker(world.size(), each);
      const double seconds = seconds_of([&] {
        if (world.rank() == 0) {
          implementation.serve(world, checker);
        }
        for (std::int64_t number = 0; world.rank() > 0 && number < each; ++number) {
          implementation.is_mpi
              ? static_cast<void>(MPI_Send(&number, 1, MPI_INT64_T, 0, 0, MPI_COMM_WORLD))
              : world.send(number, 0).get();
        }
      });
      implementation.rates.push_back(static_cast<double>(each * (world.size() - 1)) / seconds /
                                     1e6);
    }
  }
  std::vector<Metric> metrics(implementations.size());
  std::ranges::transform(implementations, metrics.begin(),
                         [](const Implementation& implementation) {
                           return Metric{implementation.name, quantile(implementation.rates, 0.5),
                                         "million messages/s"};
                         });
  metrics.push_back({"recv_stream, to the faster of MPI's",
                     metrics[0].value / std::max(metrics[2].value, metrics[3].value), "x"});
  return metrics;
}

std::vector<Metric> match_cost(const Group& /*world*/, const MeasureOptions& measure_options) {
  // With the default `backlog_bytes`, most of the messages would wait at their sender.
  const auto runtime = antiphon::launch(MPI_COMM_WORLD, {.backlog_bytes = std::size_t{64} << 20U});
  std::vector<Metric> metrics;
  for (const bool receives_wait : {true, false}) {
    const char* const what = receives_wait ? "receives" : "messages";
    std::vector<double> few;
    std::vector<double> many;
    for (int round = 0; round < rounds_for(measure_options); ++round) {
      few.push_back(1e6 * match_once(runtime.world(), 10'000, receives_wait));
      many.push_back(1e6 * match_once(runtime.world(), 100'000, receives_wait));
    }
    metrics.push_back({fmt::format("10,000 {} pending", what), quantile(few, 0.5), "us"});
    metrics.push_back({fmt::format("100,000 {} pending", what), quantile(many, 0.5), "us"});
    metrics.push_back(
        {fmt::format("growth with {}", what), quantile(many, 0.5) / quantile(few, 0.5), "x"});
  }
  return metrics;
}

}  // namespace bench
