#include <antiphon/antiphon.hpp>
#include <antiphon/cuda.hpp>

#include "bench/cuda/measure.hpp"
#include "bench/text.hpp"
#include "runtime/kernels/gpu_registry.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <fstream>

namespace bench::cuda {
namespace {

/// The exit status that means "skipped" to CTest and Automake.
constexpr int skipped = 77;

/// Prints the tables as their rows come, and keeps them as JSON objects.
class Tables {
 public:
  static void print_header(int ranks, int gpus, const Options& options, bool has_nccl) {
    fmt::print("# {} rank(s) on {} GPU(s), {}; {}\n", ranks, std::min(ranks, gpus), options.type,
               has_nccl ? "beside plain NCCL" : "staged, so the comparison with NCCL is SKIPPED");
    if (has_nccl && (ranks < 2 || gpus < ranks)) {
      fmt::print("# The target needs two or more GPUs, one for each rank, so it is SKIPPED.\n");
    }
    fmt::print("# Median times in us, of a call alone and of one in a queue.\n");
    fmt::print(columns, "# operation", "size", "alone", "NCCL", "added", "queued", "NCCL", "added",
               "target", "wrong");
  }

  void add(std::string_view name, const Row& row, bool has_target) {
    const auto own = row.antiphon;
    const auto plain = [&](double Times::* time) {
      return row.plain ? std::optional(*row.plain.*time) : std::nullopt;
    };
    const bool is_large = row.bytes >= antiphon::mebibyte;
    const auto added = [&](double Times::* time) {
      return !plain(time) ? std::nullopt
                          : std::optional(is_large ? 100 * ((own.*time / *plain(time)) - 1)
                                                   : own.*time - *plain(time));
    };
    const char* const unit = is_large ? " %" : "";
    const bool meets = std::max(added(&Times::alone), added(&Times::queued)) <= (is_large ? 5 : 10);
    fmt::print(columns, name, size_text(row.bytes), text_of(own.alone),
               text_of(plain(&Times::alone)), text_of(added(&Times::alone), unit),
               text_of(own.queued), text_of(plain(&Times::queued)),
               text_of(added(&Times::queued), unit),
               !has_target ? "-"
               : meets     ? "met"
                           : "missed",
               row.wrong);
    std::fflush(stdout);
    results_.push_back(fmt::format(
        R"({{"operation": "{}", "bytes": {}, "alone_us": {}, "queued_us": {}, "nccl_alone_us": {}, )"
        R"("nccl_queued_us": {}, "wrong": {}}})",
        name, row.bytes, own.alone, own.queued, json_of(plain(&Times::alone)),
        json_of(plain(&Times::queued)), row.wrong));
  }

  void add(const std::vector<KernelRow>& rows, std::size_t bytes) {
    fmt::print(
        "# Kernels on {}: GB/s read and written, and that as a share of a copy's. The target is 80 "
        "%.\n",
        size_text(bytes));
    for (const auto& [name, speed, share] : rows) {
      fmt::print("{:<30}{:>10}{:>8.0f} %\n", name, text_of(speed), 100 * share);
      kernels_.push_back(fmt::format(R"({{"kernel": "{}", "gb_per_s": {}, "share_of_copy": {}}})",
                                     name, speed, share));
    }
  }

  void write_json(const Options& options, int ranks) const {
    const std::string text = fmt::format(
        "{{\"device\": \"cuda\", \"ranks\": {}, \"type\": \"{}\",\n\"results\": "
        "[\n{}],\n\"kernels\": [\n{}]}}\n",
        ranks, options.type, fmt::join(results_, ",\n"), fmt::join(kernels_, ",\n"));
    if (!(std::ofstream(options.json) << text << std::flush)) {
      throw std::runtime_error(fmt::format("--json {}: cannot be written", options.json.string()));
    }
  }

 private:
  static constexpr std::string_view columns =
      "{:<17}{:>9}{:>10}{:>10}{:>11}{:>10}{:>10}{:>11}{:>8}{:>7}\n";

  static std::string json_of(std::optional<double> value) {
    return value ? fmt::to_string(*value) : "null";
  }

  std::vector<std::string> results_;
  std::vector<std::string> kernels_;
};

std::vector<Operation> chosen_operations(const Options& options) {
  std::vector<Operation> chosen;
  std::vector<std::string_view> known(operations().size());
  std::ranges::transform(operations(), known.begin(), &Operation::name);
  for (const std::string& name : options.operations) {
    const auto found = std::ranges::find(operations(), name, &Operation::name);
    if (found == operations().end()) {
      throw std::runtime_error(
          fmt::format("--ops: on GPUs there are only {}", fmt::join(known, ", ")));
    }
    chosen.push_back(*found);
  }
  return chosen.empty() ? std::vector(operations().begin(), operations().end()) : chosen;
}

/// Returns whether every result was right.
bool run_rank(antiphon::Runtime& runtime, const Options& options) {
  const antiphon::Group world = runtime.world();
  const int gpus = antiphon::cuda_device_count();
  antiphon::Gpu& gpu = antiphon::gpu_at({antiphon::DeviceType::cuda, world.rank() % gpus});
  const antiphon::SideStream stream(gpu);
  const GpuContext context{world, gpu, stream, options};

  // This broadcast shows whether NCCL is available, and can join these ranks.
  world.broadcast(context.view(context.allocate(1), 1, antiphon::DataType::byte), 0).get();
  std::optional<PlainNccl> plain;
  if (runtime.counters().nccl_operations > 0) {
    plain.emplace(world, gpu);
  }
  const bool reports = world.rank() == 0;
  Tables tables;
  if (reports) {
    Tables::print_header(world.size(), gpus, options, plain.has_value());
  }
  long wrong = 0;
  for (const Operation& operation : chosen_operations(options)) {
    for (const std::size_t bytes : options.sizes) {
      const Row row = measure(context, operation, bytes, plain ? &*plain : nullptr);
      wrong += row.wrong;
      if (reports) {
        tables.add(operation.name, row, plain && world.size() >= 2 && gpus >= world.size());
      }
    }
  }
  if (reports) {
    const std::size_t bytes = std::ranges::max(options.sizes);
    tables.add(measure_kernels(context, bytes), bytes);
  }
  if (reports && !options.json.empty()) {
    tables.write_json(options, world.size());
  }
  world.barrier().get();
  return wrong == 0;
}

}  // namespace
}  // namespace bench::cuda

int bench::compare_with_nccl(const Options& options) {
  const int gpus = antiphon::cuda_device_count();
  if (gpus == 0) {
    fmt::print("SKIPPED: there is no GPU, or this build has no CUDA\n");
    return cuda::skipped;
  }
  if (auto runtime = antiphon::Runtime::launch(); runtime.world().size() > 1) {
    return cuda::run_rank(runtime, options) ? 0 : 1;
  }
  std::atomic<int> status = 0;
  antiphon::run_local(gpus, [&](const antiphon::Group&, antiphon::Runtime& runtime) {
    status |= cuda::run_rank(runtime, options) ? 0 : 1;
  });
  return status;
}
