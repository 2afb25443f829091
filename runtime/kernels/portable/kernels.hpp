#pragma once

#include "runtime/kernels/gpu.hpp"
#include "runtime/kernels/gpu_kernels.hpp"
#include "runtime/kernels/portable/compression.hpp"
#include "runtime/kernels/portable/elementwise.hpp"
#include "runtime/kernels/portable/formats.hpp"

namespace antiphon::portable {

/// Chooses the kernel for each call, and launches it through `Platform`. Only the platform differs
/// between CUDA and the emulator:
///
///     address(pointer)                              the address that a kernel uses for that memory
///     launch(stream, kernel)                        for each index below `kernel.size()`
///     launch_blocks<Threads>(stream, count, kernel) `count` thread blocks of at most `Threads`
///     multiply(stream, product)
///     argsort(stream, indices, values, count)       a stable sort by descending magnitude
template <class Platform>
class Kernels final : public GpuKernels {
 public:
  explicit Kernels(Gpu& gpu) : gpu_(gpu), platform_(gpu) {}

  void combine(Stream stream, DataType type, RedOpType op, Output out, Input a, Input b,
               std::size_t count, double scale) const override {
    if (a.form < b.form) {
      std::swap(a, b);  // Combining is commutative, so fewer kernels are needed.
    }
    const auto combine_by = [&]<class E, class Op>(E, Op function) {
      using P = Plain<typename E::Lane>;
      const auto zip = [&]<class Out>(Out) {
        b.form == Form::partial
            ? launch_zip<Out, P, P>(stream, out.data, a.data, b.data, count, function)
        : a.form == Form::partial
            ? launch_zip<Out, P, E>(stream, out.data, a.data, b.data, count, function)
            : launch_zip<Out, E, E>(stream, out.data, a.data, b.data, count, function);
      };
      out.form == Form::partial ? zip(P()) : zip(E());
    };
    if (op != RedOpType::AVG) {
      with_reduction(type, op, combine_by);
      return;
    }
    with_average_format(type, [&]<class E>(E format) {
      using Lane = typename E::Lane;
      const auto scale_of = [scale](Form form) {
        return static_cast<Lane>(std::is_floating_point_v<Lane> && form == Form::element ? scale
                                                                                         : 1);
      };
      combine_by(format, ScaledSum<Lane>{scale_of(a.form), scale_of(b.form)});
    });
  }

  void prepare(Stream stream, DataType type, std::byte* partial, const std::byte* input,
               std::size_t count, const Number& factor) const override {
    with_format(type, [&]<class Format>(Format) {
      using Lane = typename UnsignedFormat<Format>::Lane;
      const Times<Lane> times{std::is_floating_point_v<Lane>
                                  ? static_cast<Lane>(factor.real)
                                  : static_cast<Lane>(factor.whole.value_or(0))};
      launch_map<Plain<Lane>, UnsignedFormat<Format>>(stream, partial, input, count, times);
    });
  }

  void finish(Stream stream, DataType type, RedOpType op, std::byte* output, Input from,
              std::size_t count, double divisor) const override {
    const auto divide = [&]<class E>(E) {
      using P = Plain<typename E::Lane>;
      const DividedBy<typename E::Lane> function(divisor);
      from.form == Form::partial ? launch_map<E, P>(stream, output, from.data, count, function)
                                 : launch_map<E, E>(stream, output, from.data, count, function);
    };
    op == RedOpType::AVG ? with_average_format(type, divide) : with_format(type, divide);
  }

  void fill(Stream stream, MutableBytes bytes, std::uint64_t pattern) const override {
    launch(stream, Fill{{platform_.address(bytes.data()), bytes.size()}, pattern});
  }

  void copy_rows(Stream stream, const Region::Rows& to, const Region::Rows& from) const override {
    const auto in_words = [&]<class Word>(Word) {
      launch(stream, CopyRows<Word>{reinterpret_cast<Word*>(platform_.address(to.first)),
                                    to.stride / sizeof(Word),
                                    reinterpret_cast<const Word*>(platform_.address(from.first)),
                                    from.stride / sizeof(Word), to.width / sizeof(Word), to.count});
    };
    const std::size_t all = address_of({to.first, 1}) | address_of({from.first, 1}) | to.stride |
                            from.stride | to.width;
    all % pack_bytes == 0 ? in_words(Pack<std::uint32_t, 4>{})
    : all % 4 == 0        ? in_words(std::uint32_t{})
                          : in_words(std::uint8_t{});
  }

  void cast(const Buffer& output, const ConstBuffer& input, double factor) const override {
    with_floats(output.type().data_type(), [&]<class Out>(Out) {
      with_floats(input.type().data_type(), [&]<class In>(In) {
        using Lane = std::common_type_t<typename Out::Lane, typename In::Lane>;
        launch_map<Out, In>(output.stream(), bytes_of(output).data(), bytes_of(input).data(),
                            input.count(), Times<Lane>{static_cast<Lane>(factor)});
      });
    });
  }

  void add(const Buffer& sum, const ConstBuffer& term, double factor) const override {
    with_floats(sum.type().data_type(), [&]<class E>(E) {
      using Lane = typename E::Lane;
      launch_zip<E, E, E>(sum.stream(), bytes_of(sum).data(), bytes_of(sum).data(),
                          bytes_of(term).data(), sum.count(),
                          PlusTimes<Lane>{static_cast<Lane>(factor)});
    });
  }

  std::uint64_t max_magnitude_bits(const ConstBuffer& data) const override {
    constexpr std::size_t threads = 256;
    constexpr std::size_t max_blocks = 2048;  // The host reads one result per block.
    const std::size_t blocks =
        std::min(1 + (data.size_bytes() / (threads * pack_bytes)), max_blocks);
    const Pinned memory(gpu_, blocks * sizeof(std::uint64_t));
    const std::span results(reinterpret_cast<std::uint64_t*>(memory.bytes().data()), blocks);
    with_floats(data.type().data_type(), [&]<class E>(E) {
      platform_.template launch_blocks<threads>(
          data.stream(), blocks,
          MaxMagnitudeBits<Unsigned<sizeof(typename E::Stored)>>{
              device_pointer<std::uint64_t>(Buffer(results)),
              {device_pointer<const std::byte>(data), data.count()}});
    });
    gpu_.synchronize(data.stream());
    return *std::max_element(results.begin(), results.end());  // NOLINT(modernize-use-ranges): nvcc
  }

  void copy(const Buffer& output, const ConstBuffer& input) const override {
    if (input.count() > 0) {
      gpu_.copy(output.stream(), bytes_of(output).data(), bytes_of(input));
    }
  }

  void zero(const Buffer& data) const override { fill(data.stream(), bytes_of(data), 0); }

  void round_with_feedback(const Buffer& rounded, const Buffer& error, const ConstBuffer& gradient,
                           int divisor) const override {
    const std::size_t count = gradient.count();
    const DataType type = rounded.type().data_type();
    const auto ranks = static_cast<float>(divisor);
    const auto round = [&]<class Format>(Format) {
      launch(rounded.stream(),
             RoundWithFeedback<Format>{{device_pointer<std::byte>(rounded), count},
                                       {device_pointer<std::byte>(error), count},
                                       {device_pointer<const std::byte>(gradient), count},
                                       ranks,
                                       largest_finite(type),
                                       largest_term(type, ranks)});
    };
    rounded.type() == DataType::f16 ? round(F16()) : round(Bf16());
  }

  void saturate(const Buffer& values, const Buffer& excess, float limit,
                float factor) const override {
    launch(values.stream(), Saturate{device_pointer<float>(values), device_pointer<float>(excess),
                                     values.count(), limit, factor});
  }

  void quantise(const Buffer& blocks, const Buffer& values) const override {
    if (blocks.count() > 0) {
      platform_.template launch_blocks<packs_per_block>(
          blocks.stream(), blocks.count(),
          Quantise{device_pointer<QuantisedBlock>(blocks),
                   {device_pointer<std::byte>(values), values.count()}});
    }
  }

  void add_dequantised(const Buffer& sum, const ConstBuffer& blocks, int divisor) const override {
    launch(sum.stream(), AddDequantised{{device_pointer<std::byte>(sum), sum.count()},
                                        device_pointer<const QuantisedBlock>(blocks),
                                        static_cast<float>(divisor)});
  }

  void select_largest(const Buffer& indices, const Buffer& values, const ConstBuffer& all,
                      const Buffer& scratch) const override {
    if (indices.count() > 0) {
      platform_.argsort(indices.stream(), device_pointer<std::uint32_t>(scratch),
                        device_pointer<const float>(all), all.count());
      launch(indices.stream(),
             TakeGreatest{device_pointer<std::uint32_t>(indices), device_pointer<float>(values),
                          indices.count(), device_pointer<std::uint32_t>(scratch),
                          device_pointer<const float>(all)});
    }
  }

  void scatter_add(const Buffer& sum, const ConstBuffer& indices, const ConstBuffer& values,
                   int divisor) const override {
    launch(sum.stream(), ScatterAdd{device_pointer<float>(sum), sum.count() - 1,
                                    device_pointer<const std::uint32_t>(indices),
                                    device_pointer<const float>(values), indices.count(),
                                    static_cast<float>(divisor)});
  }

  void find_p(const LowRank& matrix, std::uint64_t seed) const override {
    project(matrix, matrix.p, matrix.q, /*transposes=*/true, seed);
  }

  void find_q(const LowRank& matrix, std::uint64_t seed) const override {
    project(matrix, matrix.q, matrix.p, /*transposes=*/false, seed);
  }

  void subtract_approximation(const LowRank& matrix, const Buffer& approximation) const override {
    launch(
        matrix.m.stream(),
        SubtractApproximation{device_pointer<float>(approximation), device_pointer<float>(matrix.m),
                              device_pointer<float>(matrix.p), device_pointer<float>(matrix.q),
                              matrix.rows, matrix.columns, matrix.p.count() / matrix.rows});
  }

 private:
  template <class T, class Void>
  T* device_pointer(const BasicBuffer<Void>& buffer) const {
    return reinterpret_cast<T*>(platform_.address(bytes_of(buffer).data()));
  }

  template <class Kernel>
  void launch(Stream stream, const Kernel& kernel) const {
    if (kernel.size() > 0) {
      platform_.launch(stream, kernel);
    }
  }

  template <class Out, class In, class Op>
  void launch_map(Stream stream, std::byte* out, const std::byte* in, std::size_t count,
                  Op op) const {
    launch(stream,
           Map<Out, In, Op>{{platform_.address(out), count}, {platform_.address(in), count}, op});
  }

  template <class Out, class A, class B, class Op>
  void launch_zip(Stream stream, std::byte* out, const std::byte* a, const std::byte* b,
                  std::size_t count, Op op) const {
    launch(stream, Zip<Out, A, B, Op>{{platform_.address(out), count},
                                      {platform_.address(a), count},
                                      {platform_.address(b), count},
                                      op});
  }

  /// Seen as column-major, the memory of M holds Mᵀ.
  void project(const LowRank& matrix, const Buffer& result, const Buffer& basis, bool transposes,
               std::uint64_t seed) const {
    const std::size_t rank = matrix.p.count() / matrix.rows;
    const Stream stream = matrix.m.stream();
    platform_.template launch_blocks<256>(
        stream, 1, Orthonormalise{device_pointer<float>(basis), basis.count() / rank, rank, seed});
    platform_.multiply(
        stream, {device_pointer<float>(result), device_pointer<float>(matrix.m),
                 device_pointer<float>(basis), matrix.columns, matrix.rows, rank, transposes});
  }

  Gpu& gpu_;
  Platform platform_;
};

}  // namespace antiphon::portable
