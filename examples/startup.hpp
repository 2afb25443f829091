// The start of an example that has options and input files. If one rank cannot start, every rank
// ends, and one message gives the cause.
#pragma once

#include <antiphon/antiphon.hpp>

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <cstdio>
#include <exception>
#include <optional>
#include <string>

namespace startup {

using Problem = std::optional<std::string>;

/// A collective. Returns whether any rank has a problem, which the first such rank prints.
inline bool report_first(const Problem& problem, const std::string& program,
                         const antiphon::Group& world) {
  const int first =
      world.all_reduce(problem ? world.rank() : world.size(), antiphon::ReduceOp::MIN).get();
  if (problem && first == world.rank()) {
    fmt::print(stderr, "{}: rank {}: {}\n", program, first, *problem);
  }
  world.barrier().get();  // A launcher may kill all ranks once one has ended.
  return first < world.size();
}

/// A collective. Describes how this rank's `settings` differ from rank 0's, if they do.
inline Problem compare_with_rank_0(const std::string& settings, const antiphon::Group& world) {
  std::string expected = settings;
  expected.resize(world.broadcast(settings.size(), /*root=*/0).get());
  world.broadcast(expected, /*root=*/0).get();
  if (settings == expected) {
    return std::nullopt;
  }
  return fmt::format("it has {}, but rank 0 has {}", settings, expected);
}

/// Parses the command line, joins the job, and calls `prepare(world)`, which reads this rank's
/// input and returns the settings that all ranks must share. If that has succeeded on every rank,
/// calls `run(runtime)`, which returns whether it has succeeded. Returns the exit status.
template <class Prepare, class Run>
int run_job(CLI::App& app, int argc, char** argv, Prepare prepare, Run run) {
  Problem problem;
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    problem = fmt::format("{}; see --help", error.what());
  }

  const auto runtime = antiphon::Runtime::launch();
  const antiphon::Group world = runtime.world();
  std::string settings;
  try {
    settings = problem ? "" : prepare(world);
  } catch (const std::exception& error) {
    problem = error.what();
  }
  if (report_first(problem, app.get_name(), world) ||
      report_first(compare_with_rank_0(settings, world), app.get_name(), world)) {
    return 1;
  }
  return run(runtime) ? 0 : 1;
}

}  // namespace startup
