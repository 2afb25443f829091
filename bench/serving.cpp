// How fast a server takes messages, and matches them.

#include <antiphon/mpi.hpp>

#include "scenarios.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdint>

namespace bench {
namespace {

using antiphon::Group;
using antiphon::Tag;

/// Checks that each sender's numbers come in order.
class Tally {
 public:
  Tally(int ranks, std::int64_t each)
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

void serve_by_stream(const Group& world, Tally& tally) {
  const antiphon::MessageStream stream = world.recv_stream(antiphon::any_source);
  stream
      .for_each([&](const antiphon::Message& message) {
        tally.add(message.source(), message.value<std::int64_t>());
        if (tally.left() == 0) {
          stream.stop();
        }
      })
      .get();
}

void serve_by_recv(const Group& world, Tally& tally) {
  for (std::int64_t number = 0; tally.left() > 0;) {
    const int source = world.recv_any_source(number).get().source;
    tally.add(source, number);
  }
}

/// Keeps `window` receives posted.
template <std::int64_t window>
void serve_by_irecv(const Group& /*world*/, Tally& tally) {
  std::array<std::int64_t, window> numbers{};
  std::array<MPI_Request, window> requests{};
  const auto post = [&](std::size_t slot) {
    MPI_Irecv(&numbers[slot], 1, MPI_INT64_T, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &requests[slot]);
  };
  for (std::size_t slot = 0; slot < window; ++slot) {
    post(slot);
  }
  for (std::size_t slot = 0; tally.left() > 0; slot = (slot + 1) % window) {
    MPI_Status status;
    MPI_Wait(&requests[slot], &status);
    tally.add(status.MPI_SOURCE, numbers[slot]);
    if (tally.left() >= window) {
      post(slot);
    }
  }
}

/// Seconds for each match, when rank 1's messages meet `count` receives of rank 0 that are waiting,
/// or the other way round. The last to have come is wanted first, which is the worst for a list.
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

std::vector<Figure> server_rate(const Group& world, const Method& method) {
  struct Contender {
    const char* name;
    bool is_mpi;
    void (*serve)(const Group&, Tally&);
    std::vector<double> rates{};  // NOLINT(readability-redundant-member-init)
  };
  std::array contenders{Contender{"recv_stream", false, serve_by_stream},
                        Contender{"recv_any_source", false, serve_by_recv},
                        Contender{"MPI_Irecv, 1 posted", true, serve_by_irecv<1>},
                        Contender{"MPI_Irecv, 64 posted", true, serve_by_irecv<64>}};
  const auto each = 1000 + static_cast<std::int64_t>(1e6 * method.duration.count());
  for (int round = 0; round < rounds_for(method); ++round) {
    for (Contender& contender : contenders) {
      Tally tally(world.size(), each);
      const double seconds = seconds_of([&] {
        if (world.rank() == 0) {
          contender.serve(world, tally);
        }
        for (std::int64_t number = 0; world.rank() > 0 && number < each; ++number) {
          contender.is_mpi
              ? static_cast<void>(MPI_Send(&number, 1, MPI_INT64_T, 0, 0, MPI_COMM_WORLD))
              : world.send(number, 0).get();
        }
      });
      contender.rates.push_back(static_cast<double>(each * (world.size() - 1)) / seconds / 1e6);
    }
  }
  std::vector<Figure> figures(contenders.size());
  std::ranges::transform(contenders, figures.begin(), [](const Contender& contender) {
    return Figure{contender.name, quantile(contender.rates, 0.5), "million messages/s"};
  });
  figures.push_back({"recv_stream, to the faster of MPI's",
                     figures[0].value / std::max(figures[2].value, figures[3].value), "x"});
  return figures;
}

std::vector<Figure> match_cost(const Group& /*world*/, const Method& method) {
  // With the default backlog, most of the messages would wait at their sender.
  const auto runtime = antiphon::launch(MPI_COMM_WORLD, {.backlog_bytes = std::size_t{64} << 20U});
  std::vector<Figure> figures;
  for (const bool receives_wait : {true, false}) {
    const char* const what = receives_wait ? "receives" : "messages";
    std::vector<double> few;
    std::vector<double> many;
    for (int round = 0; round < rounds_for(method); ++round) {
      few.push_back(1e6 * match_once(runtime.world(), 10'000, receives_wait));
      many.push_back(1e6 * match_once(runtime.world(), 100'000, receives_wait));
    }
    figures.push_back({fmt::format("10,000 {} pending", what), quantile(few, 0.5), "us"});
    figures.push_back({fmt::format("100,000 {} pending", what), quantile(many, 0.5), "us"});
    figures.push_back(
        {fmt::format("growth with {}", what), quantile(many, 0.5) / quantile(few, 0.5), "x"});
  }
  return figures;
}

}  // namespace bench
