// Training on Fashion-MNIST while processes come and go. `scripts/run --elastic` shows it.
//
//   export ANTIPHON_SECRET=...
//   mpirun --enable-recovery -n 3 train_elastic --store /shared/folder &
//   train_elastic --store /shared/folder --join

#include <antiphon/antiphon.hpp>

#include "../fashion_mnist/data_parallel.hpp"
#include "folder_store.hpp"

#include <CLI/CLI.hpp>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <random>

namespace {

using antiphon::Group;
using fashion_mnist::Dataset;
using fashion_mnist::Network;

struct Options {
  std::filesystem::path data = "/usr/share/datasets/fashion-mnist";
  std::filesystem::path store;
  std::string listen = "0.0.0.0:0";
  bool join = false;
  std::string hook = "allreduce";
  std::uint64_t epochs = 10;
  double required_accuracy = 88.5;
};

template <class... Arguments>
void say(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  fmt::print("{}\n", fmt::format(format, std::forward<Arguments>(arguments)...));
  std::fflush(stdout);
}

/// The images of each step. They depend on the step alone, so a newcomer draws the same ones.
class Batches {
 public:
  explicit Batches(const Dataset& data) : data_(data) {}

  [[nodiscard]] std::size_t size() const noexcept {
    return std::min<std::size_t>(200, data_.size());
  }
  [[nodiscard]] std::uint64_t per_epoch() const noexcept { return data_.size() / size(); }

  /// This rank's share of the batch.
  fashion_mnist::Batch share(std::uint64_t step, const Group& group) {
    if (order_.empty() || epoch_ != step / per_epoch()) {
      epoch_ = step / per_epoch();
      order_ = indices_of(data_);
      std::ranges::shuffle(order_, std::mt19937_64(epoch_));
    }
    const auto batch = std::span(order_).subspan(step % per_epoch() * size(), size());
    return data_.batch(fashion_mnist::share_of(batch, group));
  }

 private:
  const Dataset& data_;
  std::uint64_t epoch_ = 0;
  std::vector<std::size_t> order_;
};

Group regroup(const Group& group, std::uint64_t step) {
  const antiphon::RegroupResult result = group.regroup().get();
  if (result.group.rank() == 0) {
    say("step {}: {} ranks became {}; left: [{}], joined: [{}]", step, group.size(),
        result.group.size(), fmt::join(result.left, ", "), fmt::join(result.joined, ", "));
  }
  return result.group;
}

/// Returns the group that has finished. `applied` counts how often each step has been applied.
Group train(Group group, const antiphon::Runtime& runtime, const Options& options, Batches& batches,
            Network& network, std::vector<int>& applied) {
  antiphon::GradientReducer reducer = reducer_for(network, options.hook, runtime.world());
  const Network::Tensors gradient = fashion_mnist::gradients_in(reducer);
  const std::uint64_t steps = applied.size();
  std::uint64_t step = 0;
  for (bool is_new_group = true; step < steps;) {
    if (is_new_group) {
      step = sync_state(group, {network.parameters(), network.velocity(), applied}, step).get();
      // After any other failure, the step fails too, and is repeated in a new group.
      if (const auto moved = reducer.regroup(group).result();
          !moved && moved.error().code() == antiphon::ErrorCode::mismatch) {
        throw antiphon::Error(moved.error());
      }
      say("process {} is rank {} of {}", getpid(), group.rank(), group.size());
    }
    // With this factor, the mean over the ranks is the mean over the whole batch.
    const float factor = static_cast<float>(group.size()) / static_cast<float>(batches.size());
    network.backward(batches.share(step, group), factor, gradient,
                     [&](std::size_t index) { reducer.mark_ready(index); });
    const bool ok = static_cast<bool>(reducer.finish_step().result());

    const antiphon::Decision decision = group.agree(ok).get();
    if (decision.ok) {
      network.descend(gradient,
                      0.04F * static_cast<float>(steps - step) / static_cast<float>(steps));
      static_cast<void>(reducer.after_update().result());
      ++applied[step++];
      if (step % batches.per_epoch() == 0 && group.rank() == 0) {
        say("epoch {}/{}", step / batches.per_epoch(), options.epochs);
      }
    }
    is_new_group = (decision.should_regroup || !decision.ok) && step < steps;
    if (is_new_group) {
      group = regroup(group, step);
    }
  }
  return group;
}

bool run(const Options& options) {
  const Dataset training(options.data, "train");
  const Dataset test(options.data, "t10k");
  const auto runtime = options.join ? antiphon::Runtime::standalone() : antiphon::Runtime::launch();
  const auto store = std::make_shared<FolderStore>(options.store);
  const antiphon::Listener listener = runtime.listen(options.listen);
  listener.publish(*store);

  Batches batches(training);
  Network network(static_cast<unsigned>(runtime.world().rank()) + 1);
  std::vector<int> applied(options.epochs * batches.per_epoch());
  const Group group = train(options.join ? runtime.join_job(store).get() : runtime.world(), runtime,
                            options, batches, network, applied);

  const bool is_exact = group
                            .all_reduce(std::ranges::count(applied, 1) == std::ssize(applied),
                                        antiphon::ReduceOp::BAND)
                            .get();
  const bool identical = weights_are_identical(network, group);
  const double accuracy = accuracy_on(test, network, group);
  const bool is_good = is_exact && identical && accuracy >= options.required_accuracy;
  if (group.rank() == 0) {
    say("steps: {} of the {} applied exactly once", is_exact ? "all" : "NOT all", applied.size());
    say("weights: {} on all {} rank(s)", identical ? "identical" : "NOT the same", group.size());
    say("test accuracy: {:.2f}%{}", accuracy,
        accuracy >= options.required_accuracy ? "" : ", which is NOT enough");
  }
  return is_good;
}

}  // namespace

int main(int argc, char** argv) try {
  Options options;
  CLI::App app("Trains a small network on Fashion-MNIST, while processes come and go.",
               "train_elastic");
  app.option_defaults()->always_capture_default();
  app.add_option("--store", options.store, "A folder in which the members leave their addresses")
      ->required();
  app.add_flag("--join", options.join, "Join the running job, instead of launching one");
  app.add_option("--listen", options.listen, "Where newcomers reach this process");
  app.add_option("--data", options.data, "The folder with the four IDX files, gzipped or not");
  app.add_option("--hook", options.hook, "As for train");
  app.add_option("--epochs", options.epochs)->check(CLI::Range(1, 1000).description(""));
  app.add_option("--min-accuracy", options.required_accuracy,
                 "Fail below this test accuracy, in percent");
  CLI11_PARSE(app, argc, argv);
  return run(options) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "train_elastic: %s\n", error.what());
  return 1;
}
