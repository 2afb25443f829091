#pragma once

#include "bench/cuda/operations.hpp"
#include "bench/options.hpp"

#include <optional>

namespace bench::cuda {

/// Median times of one call, in microseconds.
struct Times {
  double alone = 0;   ///< From the call until its data is ready.
  double queued = 0;  ///< The mean of calls queued together, as in nccl-tests.
};

struct Row {
  std::size_t bytes = 0;
  Times antiphon;
  std::optional<Times> plain;
  long wrong = 0;
};

/// One rank's group, GPU and stream, and the benchmark's options.
struct GpuContext {
  antiphon::Group world;
  antiphon::Gpu& gpu;
  antiphon::Stream stream;
  const Options& options;

  /// Device memory that is freed once the returned object is destroyed and the work queued until
  /// then has finished.
  [[nodiscard]] antiphon::Scratch allocate(std::size_t bytes) const {
    return {gpu, stream, std::max<std::size_t>(bytes, 1)};
  }
  [[nodiscard]] antiphon::Buffer view(const antiphon::Scratch& memory, std::size_t count,
                                      antiphon::ElementType type) const {
    return {memory.data(), count, type, gpu.device(), stream};
  }
  /// Spins, as `cudaStreamSynchronize` does.
  void wait() const {
    for (const antiphon::Marker end = gpu.mark(stream); !end.is_reached();) {
    }
  }
};

/// Every rank calls it, and gets the same answer. `plain` is null if NCCL cannot join the ranks.
Row measure(const GpuContext& context, const Operation& operation, std::size_t bytes,
            const PlainNccl* plain);

struct KernelRow {
  std::string name;
  double gigabytes_per_second;  ///< Counts the bytes read and written.
  double share_of_copy;
};

/// Times each of the library's kernels, on `bytes` of f32 or of a reduction's type.
std::vector<KernelRow> measure_kernels(const GpuContext& context, std::size_t bytes);

}  // namespace bench::cuda
