#include <antiphon/antiphon.hpp>

#include <iostream>
#include <vector>

int main() try {
  const auto runtime = antiphon::Runtime::launch();
  const antiphon::Group world = runtime.world();

  std::vector<int> numbers{1, world.rank()};
  world.all_reduce(numbers)
      .then([&] {
        if (world.rank() == 0) {
          std::cout << numbers[0] << " ranks, whose numbers add up to " << numbers[1] << '\n';
        }
      })
      .get();
} catch (const antiphon::Error& error) {
  std::cerr << "hello: " << error.what() << '\n';
  return 1;
}
