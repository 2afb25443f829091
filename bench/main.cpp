// Times Antiphon beside Open MPI or NCCL, and checks every result. docs/performance.md has the
// method.

#include "options.hpp"

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <cstdio>
#include <fstream>
#include <limits>

namespace bench {
namespace {

#if ANTIPHON_WITH_MPI
void add_host_options(CLI::App& app, Options& options) {
  app.get_option("--ops")->check(CLI::IsMember(operation_names()));
  auto* group = app.add_option_group("On the host");
  auto* chosen = group
                     ->add_option("--scenarios", options.scenarios,
                                  "Run these, and then only the --ops that are named")
                     ->delimiter(',')
                     ->check(CLI::IsMember(scenario_names()));
  group
      ->add_option("--buffers", options.buffers,
                   "With `shared`, Antiphon's come from Runtime::allocate")
      ->check(CLI::IsMember({"heap", "shared"}));
  group
      ->add_option("--group", options.group,
                   "The --ops run on the world, a duplicate of it, or a key")
      ->check(CLI::IsMember({"world", "duplicate", "key"}));
  group
      ->add_option("--offset", options.offset, "Begin each buffer so many elements into its memory")
      ->check(CLI::Range(0, 4096));
  group->add_option("--against", options.against, "Which of MPI's calls to measure")
      ->delimiter(',')
      ->check(CLI::IsMember({"blocking", "nonblocking"}));
  group
      ->add_option("--wait-seconds", options.waiting,
                   "Also measure the cost of waiting so many seconds")
      ->check(CLI::Range(0.0, 3600.0));
  auto* only =
      group
          ->add_option(
              "--only", options.only,
              "Measure one side. Links over MPI need `antiphon`, which asks MPI for threads")
          ->check(CLI::IsMember({"antiphon", "mpi"}))
          ->excludes(chosen);
  group->add_option("--baseline", options.baseline, "Show MPI's times from this JSON file")
      ->check(CLI::ExistingFile)
      ->needs(only);
  app.callback([&options, group] {
    if (options.device == "cuda" && group->count_all() > 0) {
      throw CLI::ValidationError("--device cuda", "takes none of the options for the host");
    }
  });
}
#endif

void add_options(CLI::App& app, Options& options) {
  app.option_defaults()->always_capture_default();
  app.add_option("--device", options.device,
                 "With `cuda` and no launcher, a thread for each GPU is a rank")
      ->check(CLI::IsMember({"cpu", "cuda"}));
  app.add_option("--ops", options.operations, "By default, all")->delimiter(',')->default_str("");
  app.add_option("--sizes", options.sizes,
                 "Bytes in a buffer, with all its blocks, such as 8,64K,16M")
      ->delimiter(',')
      ->transform(CLI::AsSizeValue(false).description(""))
      ->check(CLI::Range(std::size_t{0}, std::size_t{4} << 30U).description(""));
  app.add_option("--type", options.type, "MPI has no f16 or bf16")->check(CLI::IsMember(types()));
  app.add_option("--seconds", options.seconds,
                 "About how long each implementation runs for each row")
      ->check(CLI::Range(0.0, 3600.0));
  app.add_option("--json", options.json, "Also write the results to this file")->take_last();
#if ANTIPHON_WITH_MPI
  add_host_options(app, options);
#endif
}

/// Rejects options that would give misleading results, or fail only at the end of the run.
void check(const Options& options) {
  for (const std::size_t bytes : options.sizes) {
    if (bytes % size_of(types().at(options.type)) != 0) {
      throw std::runtime_error(
          fmt::format("--sizes: {} bytes are not a whole number of {}", bytes, options.type));
    }
    if (bytes / size_of(types().at(options.type)) > std::numeric_limits<int>::max()) {
      throw std::runtime_error(
          fmt::format("--sizes: MPI cannot count {} bytes of {}", bytes, options.type));
    }
  }
  if (!options.json.empty() && !std::ofstream(options.json, std::ios::app)) {
    throw std::runtime_error(fmt::format("--json {}: cannot be written", options.json.string()));
  }
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  bench::Options options;
  CLI::App app(
      "Times Antiphon beside Open MPI, under mpirun, or beside NCCL, and checks the results.");
  bench::add_options(app, options);
  CLI11_PARSE(app, argc, argv);
  bench::check(options);
  if (options.device == "cuda") {
    return bench::compare_with_nccl(options);
  }
#if ANTIPHON_WITH_MPI
  return bench::compare_with_mpi(options);
#else
  throw std::runtime_error("this build has no MPI, so it has only --device cuda");
#endif
} catch (const std::exception& error) {
  std::fprintf(stderr, "antiphon-bench: %s\n", error.what());
  return 1;
}
