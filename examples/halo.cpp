// The heat equation on a 2-D grid, as one would port it from MPI:
//
//     mpirun -n 4 build/release/bin/halo
//
// Each rank has a tile with a ring of ghost cells, and computes the interior while the ring is
// being exchanged. Then each rank solves the whole problem alone, and compares the results.

#include <antiphon/antiphon.hpp>

#include <Eigen/Core>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <stdexcept>
#include <utility>
#include <vector>

namespace {

using antiphon::Group;
using antiphon::no_rank;
using Grid = Eigen::Array<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

constexpr int height = 96;
constexpr int width = 120;
constexpr double tolerance = 0.01;

/// One rank's part of one axis: MPI_Cart_shift, and the cells that go with it.
struct Axis {
  Axis(int cells, int parts, int rank, int stride) {
    const int index = rank / stride % parts;
    first = cells * index / parts;
    count = (cells * (index + 1) / parts) - first;
    before = index > 0 ? rank - stride : no_rank;
    after = index + 1 < parts ? rank + stride : no_rank;
  }
  int first, count, before, after;
};

struct Tile {
  double& at(int y, int x) { return cells(y, x); }
  antiphon::Buffer row(int y) { return {&at(y, 1), static_cast<std::size_t>(xs.count)}; }
  antiphon::Buffer column(int x) {  // A strided buffer replaces MPI_Type_vector.
    return antiphon::strided(&at(1, x), static_cast<std::size_t>(ys.count),
                             static_cast<std::size_t>(cells.cols()));
  }

  Axis ys, xs;
  Grid cells = Grid::Zero(ys.count + 2, xs.count + 2);
};

/// Divides the grid as MPI_Dims_create would. The top edge of the plate is held at 100 degrees, and
/// the other edges at 0.
Tile tile_of(const Group& group) {
  auto across = static_cast<int>(std::sqrt(group.size()));
  while (group.size() % across != 0) {
    --across;
  }
  if (group.size() / across > height) {
    throw std::runtime_error("the grid has too few rows for so many ranks");
  }
  Tile tile{Axis(height, group.size() / across, group.rank(), across),
            Axis(width, across, group.rank(), 1)};
  std::fill_n(&tile.at(0, 1), tile.xs.count, tile.ys.before == no_rank ? 100 : 0);
  return tile;
}

antiphon::Future<std::vector<antiphon::Status>> exchange_halo(Tile& tile, const Group& group) {
  const auto [ys, xs] = std::pair(tile.ys, tile.xs);
  antiphon::Batch halo;
  halo.send(tile.row(1), ys.before).recv(tile.row(0), ys.before);
  halo.send(tile.row(ys.count), ys.after).recv(tile.row(ys.count + 1), ys.after);
  halo.send(tile.column(1), xs.before).recv(tile.column(0), xs.before);
  halo.send(tile.column(xs.count), xs.after).recv(tile.column(xs.count + 1), xs.after);
  return group.batch_send_recv(halo);
}

/// Updates the cells next to the ghost cells if `boundary`, and otherwise the interior. Returns the
/// largest change.
double relax(Tile& next, Tile& now, bool boundary) {
  double change = 0;
  for (int y = 1; y <= now.ys.count; ++y) {
    for (int x = 1; x <= now.xs.count; ++x) {
      if (boundary == (y == 1 || y == now.ys.count || x == 1 || x == now.xs.count)) {
        next.at(y, x) =
            (now.at(y - 1, x) + now.at(y + 1, x) + now.at(y, x - 1) + now.at(y, x + 1)) / 4;
        change = std::max(change, std::abs(next.at(y, x) - now.at(y, x)));
      }
    }
  }
  return change;
}

/// Returns this rank's tile, and the number of steps.
std::pair<Tile, int> solve(const Group& group) {
  Tile now = tile_of(group);
  Tile next = now;
  int steps = 0;
  for (double change = tolerance; change >= tolerance; ++steps) {
    auto halo = exchange_halo(now, group);
    change = relax(next, now, /*boundary=*/false);
    halo.get();
    change = std::max(change, relax(next, now, /*boundary=*/true));
    group.all_reduce(change, antiphon::ReduceOp::MAX).get();
    std::swap(now, next);
  }
  return {now, steps};
}

}  // namespace

int main() try {
  const auto runtime = antiphon::Runtime::launch();
  const Group world = runtime.world();
  auto [tile, steps] = solve(world);
  auto [whole, steps_alone] = solve(world.subgroup({world.rank()}).get());

  bool same = steps == steps_alone;
  for (int y = 1; y <= tile.ys.count; ++y) {
    same = same && std::equal(&tile.at(y, 1), &tile.at(y, tile.xs.count + 1),
                              &whole.at(tile.ys.first + y, tile.xs.first + 1));
  }
  world.all_reduce(same, antiphon::ReduceOp::BAND).get();
  if (world.rank() == 0) {
    std::cout << "the centre is at " << whole.at(height / 2, width / 2) << " degrees after "
              << steps << " steps on " << world.size()
              << " ranks: " << (same ? "the same as" : "NOT as") << " on one\n";
  }
  return same ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "halo: " << error.what() << '\n';
  return 1;
}
