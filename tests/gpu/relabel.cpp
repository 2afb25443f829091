// Runs the conformance suite, unchanged, on GPUs. A program's definition of a function takes
// precedence over a shared library's, so the definitions here intercept each call of a `Group`.
// They relabel its host buffers as being on the rank's GPU, and forward the call. The suite expects
// the bits of the pairwise tree, so they also ask for `reproducible` results.

#include <antiphon/group.hpp>

#include "tests/conformance/conformance.hpp"
#include "tests/gpu/device_api.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <tuple>

namespace antiphon {
namespace {

thread_local int calls_on_a_gpu = 0;

class Relabeller {
 public:
  explicit Relabeller(int gpu) noexcept : gpu_(gpu) {}

  /// Whether every buffer could be relabelled. A collective cannot mix host and GPU buffers.
  [[nodiscard]] bool is_complete() const noexcept { return is_complete_; }

  template <class T>
  T operator()(const T& other) {
    return other;
  }

  template <class Void>
  BasicBuffer<Void> operator()(const BasicBuffer<Void>& buffer) {
    if (buffer.data() == nullptr || buffer.device() != Device()) {
      return buffer;
    }
    void* const address = test::device_api::as_device_memory(buffer.data(), gpu_);
    is_complete_ = is_complete_ && address != nullptr;
    return BasicBuffer<Void>(address, buffer.count(), buffer.type(), {DeviceType::cuda, gpu_})
        .with_stride(buffer.stride(), buffer.width());
  }

  template <class Void>
  BasicBufferList<Void> operator()(const BasicBufferList<Void>& list) {
    return each_of(list);
  }

  std::vector<ConstBuffer> operator()(std::span<const ConstBuffer> parts) { return each_of(parts); }

  template <class Void>
  BasicBlocks<Void> operator()(const BasicBlocks<Void>& blocks) {
    switch (blocks.form()) {
      case BlockForm::even: return (*this)(blocks.buffer());
      case BlockForm::counted: return {(*this)(blocks.buffer()), blocks.counts()};
      default: return (*this)(blocks.list());
    }
  }

  ReduceOp operator()(const ReduceOp& op) {
    const auto* const factor = std::get_if<ConstBuffer>(&op.factor());
    return factor != nullptr ? ReduceOp::premul_sum((*this)(*factor)) : op;
  }

  Batch operator()(const Batch& batch) {
    Batch result;
    for (const auto& [data, to, tag] : batch.sends()) {
      result.send((*this)(data), to, tag);
    }
    for (const auto& [data, from, tag] : batch.receives()) {
      result.recv((*this)(data), from, tag);
    }
    return result;
  }

 private:
  template <class Range>
  std::vector<std::ranges::range_value_t<Range>> each_of(const Range& buffers) {
    std::vector<std::ranges::range_value_t<Range>> result(buffers.size());
    std::ranges::transform(buffers, result.begin(), std::ref(*this));
    return result;
  }

  int gpu_;
  bool is_complete_ = true;
};

/// The library's definition of the member function `own`.
template <class Method>
Method original_of(Method own) {
  auto parts = std::bit_cast<std::array<void*, 2>>(own);
  Dl_info symbol{};
  dladdr(parts[0], &symbol);
  parts[0] = dlsym(RTLD_NEXT, symbol.dli_sname);
  return std::bit_cast<Method>(parts);
}

/// The parameter type with which `Group` takes a `T`. It selects among the overloads.
template <class T>
using Passed = std::conditional_t<std::is_trivially_copyable_v<T> && sizeof(T) <= 16, T, const T&>;

template <class Value, class... Arguments>
using Method = std::type_identity_t<Future<Value> (Group::*)(Passed<Arguments>...) const>;

template <class Value = void, class... Arguments>
Future<Value> on_gpu(const Group& group, const std::shared_ptr<detail::RuntimeState>& runtime,
                     Method<Value, Arguments...> own, const Arguments&... arguments) {
  static const int gpus = test::device_api::gpu_count();
  Relabeller relabel(Group(runtime).rank() % gpus);
  const std::tuple relabelled{relabel(arguments)...};
  const auto call = std::bind_front(original_of(own), group.reproducible());
  calls_on_a_gpu += relabel.is_complete() ? 1 : 0;
  return relabel.is_complete() ? std::apply(call, relabelled) : call(arguments...);
}

}  // namespace

Future<void> Group::all_reduce_into(const Buffer& output, const ConstBuffer& input,
                                    const ReduceOp& op, const CallOptions& options) const {
  return on_gpu(*this, runtime_, &Group::all_reduce_into, output, input, op, options);
}

Future<void> Group::scan_into(const Buffer& output, const ConstBuffer& input, const ReduceOp& op,
                              const CallOptions& options) const {
  return on_gpu(*this, runtime_, &Group::scan_into, output, input, op, options);
}

Future<void> Group::exclusive_scan_into(const Buffer& output, const ConstBuffer& input,
                                        const ReduceOp& op, const CallOptions& options) const {
  return on_gpu(*this, runtime_, &Group::exclusive_scan_into, output, input, op, options);
}

Future<void> Group::reduce(const Buffer& output, const ConstBuffer& input, int root,
                           const ReduceOp& op, const CallOptions& options) const {
  return on_gpu(*this, runtime_, &Group::reduce, output, input, root, op, options);
}

Future<void> Group::reduce_scatter(const Buffer& output, const ConstBlocks& input,
                                   const ReduceOp& op, const CallOptions& options) const {
  return on_gpu(*this, runtime_, &Group::reduce_scatter, output, input, op, options);
}

Future<void> Group::reduce_scatter(const Blocks& data, const ReduceOp& op,
                                   const CallOptions& options) const {
  return on_gpu(*this, runtime_, &Group::reduce_scatter, data, op, options);
}

Future<void> Group::broadcast(const Buffer& data, int root, const CallOptions& options) const {
  return on_gpu(*this, runtime_, &Group::broadcast, data, root, options);
}

Future<void> Group::all_gather(const Blocks& output, const ConstBuffer& input,
                               const CallOptions& options) const {
  return on_gpu(*this, runtime_, &Group::all_gather, output, input, options);
}

Future<void> Group::all_gather(const Blocks& data, const CallOptions& options) const {
  return on_gpu(*this, runtime_, &Group::all_gather, data, options);
}

Future<void> Group::gather(const Blocks& output, const ConstBuffer& input, int root,
                           const CallOptions& options) const {
  return on_gpu(*this, runtime_, &Group::gather, output, input, root, options);
}

Future<void> Group::scatter(const Buffer& output, const ConstBlocks& input, int root,
                            const CallOptions& options) const {
  return on_gpu(*this, runtime_, &Group::scatter, output, input, root, options);
}

Future<void> Group::all_to_all(const Blocks& output, const ConstBlocks& input,
                               const CallOptions& options) const {
  return on_gpu(*this, runtime_, &Group::all_to_all, output, input, options);
}

Future<void> Group::all_reduce_coalesced(const BufferList& data, const ReduceOp& op,
                                         const CallOptions& options) const {
  return on_gpu(*this, runtime_, &Group::all_reduce_coalesced, data, op, options);
}

Future<void> Group::reduce_coalesced(const BufferList& data, int root, const ReduceOp& op,
                                     const CallOptions& options) const {
  return on_gpu(*this, runtime_, &Group::reduce_coalesced, data, root, op, options);
}

Future<void> Group::broadcast_coalesced(const BufferList& data, int root,
                                        const CallOptions& options) const {
  return on_gpu(*this, runtime_, &Group::broadcast_coalesced, data, root, options);
}

Future<void> Group::all_gather_coalesced(const BufferList& outputs, const ConstBufferList& inputs,
                                         const CallOptions& options) const {
  return on_gpu(*this, runtime_, &Group::all_gather_coalesced, outputs, inputs, options);
}

Future<void> Group::reduce_scatter_coalesced(const BufferList& outputs,
                                             const ConstBufferList& inputs, const ReduceOp& op,
                                             const CallOptions& options) const {
  return on_gpu(*this, runtime_, &Group::reduce_scatter_coalesced, outputs, inputs, op, options);
}

Future<void> Group::send_parts(std::span<const ConstBuffer> parts, int to, Tag tag,
                               const CallOptions& options) const {
  return on_gpu(*this, runtime_, &Group::send_parts, parts, to, tag, options);
}

// The library's `send` calls the library's `send_parts` directly, so it must be intercepted too.
Future<void> Group::send(Parts parts, int to, Tag tag, const CallOptions& options) const {
  const auto kept = std::make_shared<const Parts>(std::move(parts));
  return send_parts(kept->buffers(), to, tag, options).then([kept] {});
}

Future<Status> Group::recv(const Buffer& data, const SourceFilter& from, TagFilter tag,
                           const CallOptions& options) const {
  return on_gpu<Status>(*this, runtime_, &Group::recv, data, from, tag, options);
}

Future<std::vector<Status>> Group::batch_send_recv(const Batch& batch,
                                                   const CallOptions& options) const {
  return on_gpu<std::vector<Status>>(*this, runtime_, &Group::batch_send_recv, batch, options);
}

}  // namespace antiphon

namespace test {

ON_EVERY_RANK(the_suites_vectors_are_on_a_gpu) {
  const int before = calls_on_a_gpu;
  CHECK_EQ(world.all_reduce(std::vector(large, 1)).get(), std::vector(large, size));
  CHECK_EQ(calls_on_a_gpu, before + 1);
}

}  // namespace test
