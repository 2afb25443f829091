// A program whose runtime is a static object. Rank 1 exits with a failure, and rank 0 prints how
// its stream has ended.

#include <antiphon/antiphon.hpp>

#include <iostream>

int main() try {
  static const auto runtime = antiphon::Runtime::launch();
  const antiphon::Group world = runtime.world();
  if (world.rank() == 1) {
    return 1;
  }
  world.recv_stream(1).for_each([](const antiphon::Message&) {}).get();
} catch (const std::exception& error) {
  std::cout << error.what() << '\n';
}
