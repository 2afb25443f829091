#pragma once

#include "../../common/group_method.hpp"
#include "backend_base.hpp"
#include "sparse.hpp"
#include "version.hpp"
#include "work.hpp"

#include <algorithm>
#include <utility>

namespace antiphon::torch_backend {

using TensorLists = std::vector<TensorList>;

int root_of(const auto& options) {
  if (!std::in_range<int>(options.rootRank)) {
    reject("the root is ", options.rootRank, ", which is not a rank of the group");
  }
  return static_cast<int>(options.rootRank);
}

/// The single tensor, or list of tensors, that c10d passes inside a list.
template <class T>
T& only(std::vector<T>& list) {
  if (list.size() != 1) {
    reject("an operation takes one tensor or list from each rank, not ", list.size());
  }
  return list.front();
}

inline TensorList flattened(const TensorLists& lists) {
  TensorList all;
  for (const TensorList& list : lists) {
    all.insert(all.end(), list.begin(), list.end());
  }
  return all;
}

inline bool have_one_type(const TensorList& tensors) {
  return std::ranges::adjacent_find(tensors, std::not_equal_to(), &Tensor::scalar_type) ==
         tensors.end();
}

/// Converts torch's splits, which count rows, to counts of elements. No splits means equal splits.
inline Counts counts_of(const Tensor& tensor, std::vector<std::int64_t> splits, int ranks) {
  const std::int64_t rows = tensor.dim() > 0 ? tensor.size(0) : 1;
  if (splits.empty() && rows % ranks != 0) {
    reject("a tensor of ", rows, " rows cannot be split equally among ", ranks, " ranks");
  }
  splits.resize(splits.empty() ? static_cast<std::size_t>(ranks) : splits.size(), rows / ranks);
  for (std::int64_t& split : splits) {
    if (split < 0 || split > rows) {
      reject("a split has ", split, " rows, but its tensor has ", rows);
    }
    split *= rows > 0 ? tensor.numel() / rows : 1;
  }
  return splits;
}

// An older torch lacks some of the methods that this class overrides.
// NOLINTBEGIN(modernize-use-override, readability-identifier-naming)

/// The operations of a c10d backend, on a `Group`. Where torch has renamed a method, this class
/// overrides the old name, to which the new name forwards.
class BackendOperations : public BackendBase {
 public:
  using BackendBase::BackendBase;

  WorkPointer allreduce(TensorList& tensors, const c10d::AllreduceOptions& options) override {
    if (tensors.size() == 1 && tensors.front().is_sparse()) {
      return allreduce_sparse(tensors, options);
    }
    const auto convert = [&](TensorArguments& in) {
      return CollectiveCall{ANTIPHON_GROUP_METHOD(all_reduce), in.write(only(tensors)),
                            in.op(options.reduceOp)};
    };
    return collective(OpType::ALLREDUCE, "antiphon:all_reduce", tensors, options, convert);
  }

  WorkPointer allreduce_sparse(TensorList& tensors,
                               const c10d::AllreduceOptions& options) override {
    const auto convert = [&](TensorArguments& in) {
      const Tensor tensor = only(tensors);
      const auto op = static_cast<RedOpType>(options.reduceOp.op_);
      in.write_sparse(tensor);
      return CollectiveCall::in_parts(
          1, [=](const Group& key, std::size_t) { return all_reduce_sparse(key, tensor, op); });
    };
    return collective(OpType::_ALLREDUCE_SPARSE, "antiphon:sparse_all_reduce", tensors, options,
                      convert);
  }

  WorkPointer allreduce_coalesced(TensorList& tensors,
                                  const c10d::AllreduceCoalescedOptions& options) override {
    const auto convert = [&](TensorArguments& in) {
      const std::vector<Buffer> data = in.write(tensors);
      const ReduceOp op = in.op(options.reduceOp);
      if (have_one_type(tensors)) {
        return CollectiveCall{ANTIPHON_GROUP_METHOD(all_reduce_coalesced), data, op};
      }
      return CollectiveCall::in_parts(data.size(), [=](const Group& key, std::size_t index) {
        return key.all_reduce(data[index], op);
      });
    };
    return collective(OpType::ALLREDUCE_COALESCED, "antiphon:all_reduce_coalesced", tensors,
                      options, convert);
  }

  WorkPointer reduce(TensorList& tensors, const c10d::ReduceOptions& options) override {
    const auto convert = [&](TensorArguments& in) {
      const int root = root_of(options);
      return CollectiveCall{ANTIPHON_GROUP_METHOD(reduce), in.add(only(tensors), rank_ == root),
                            root, in.op(options.reduceOp)};
    };
    return collective(OpType::REDUCE, "antiphon:reduce", tensors, options, convert);
  }

  WorkPointer reduce_scatter(TensorList& outputs, TensorLists& inputs,
                             const c10d::ReduceScatterOptions& options) override {
    const auto convert = [&](TensorArguments& in) {
      return CollectiveCall{ANTIPHON_GROUP_METHOD(reduce_scatter), in.write(only(outputs)),
                            in.read(only(inputs)), in.op(options.reduceOp)};
    };
    return collective(OpType::REDUCE_SCATTER, "antiphon:reduce_scatter", outputs, options, convert);
  }

  WorkPointer _reduce_scatter_base(Tensor& output, Tensor& input,
                                   const c10d::ReduceScatterOptions& options) override {
    const auto convert = [&](TensorArguments& in) {
      return CollectiveCall{ANTIPHON_GROUP_METHOD(reduce_scatter), in.write(output), in.read(input),
                            in.op(options.reduceOp)};
    };
    return collective(OpType::_REDUCE_SCATTER_BASE, "antiphon:reduce_scatter", {output}, options,
                      convert);
  }

  WorkPointer reduce_scatter_tensor_coalesced(TensorList& outputs, TensorList& inputs,
                                              const c10d::ReduceScatterOptions& options) override {
    const auto convert = [&](TensorArguments& in) {
      const std::vector<Buffer> to = in.write(outputs);
      const std::vector<Buffer> from = in.read(inputs);
      const ReduceOp op = in.op(options.reduceOp);
      if (have_one_type(inputs) || to.size() != from.size()) {
        return CollectiveCall{ANTIPHON_GROUP_METHOD(reduce_scatter_coalesced), to, from, op};
      }
      return CollectiveCall::in_parts(to.size(), [=](const Group& key, std::size_t index) {
        return key.reduce_scatter(to[index], from[index], op);
      });
    };
    return collective(OpType::REDUCE_SCATTER, "antiphon:reduce_scatter_coalesced", outputs, options,
                      convert);
  }

  WorkPointer broadcast(TensorList& tensors, const c10d::BroadcastOptions& options) override {
    const auto convert = [&](TensorArguments& in) {
      const int root = root_of(options);
      return CollectiveCall{ANTIPHON_GROUP_METHOD(broadcast), in.add(only(tensors), rank_ != root),
                            root};
    };
    return collective(OpType::BROADCAST, "antiphon:broadcast", tensors, options, convert);
  }

  WorkPointer allgather(TensorLists& outputs, TensorList& inputs,
                        const c10d::AllgatherOptions& options) override {
    const auto convert = [&](TensorArguments& in) {
      return CollectiveCall{ANTIPHON_GROUP_METHOD(all_gather), in.write(only(outputs)),
                            in.read(only(inputs))};
    };
    return collective(OpType::ALLGATHER, "antiphon:all_gather", flattened(outputs), options,
                      convert);
  }

  WorkPointer _allgather_base(Tensor& output, Tensor& input,
                              const c10d::AllgatherOptions& options) override {
    const auto convert = [&](TensorArguments& in) {
      return CollectiveCall{ANTIPHON_GROUP_METHOD(all_gather), in.write(output), in.read(input)};
    };
    return collective(OpType::_ALLGATHER_BASE, "antiphon:all_gather", {output}, options, convert);
  }

  /// `outputs` has a list for each rank, with a tensor for each input.
  WorkPointer allgather_coalesced(TensorLists& outputs, TensorList& inputs,
                                  const c10d::AllgatherOptions& options) override {
    const auto convert = [&](TensorArguments& in) {
      const std::vector<Buffer> from = in.read(inputs);
      std::vector<std::vector<Buffer>> to(inputs.size());
      for (const TensorList& list : outputs) {
        if (list.size() != inputs.size()) {
          reject("there are ", inputs.size(), " inputs, but a list of ", list.size(), " outputs");
        }
        for (std::size_t index = 0; index < list.size(); ++index) {
          to[index].push_back(in.write(list[index]));
        }
      }
      return CollectiveCall::in_parts(from.size(), [=](const Group& key, std::size_t index) {
        return key.all_gather(to[index], from[index]);
      });
    };
    return collective(OpType::ALLGATHER_COALESCED, "antiphon:all_gather_coalesced",
                      flattened(outputs), options, convert);
  }

  WorkPointer allgather_into_tensor_coalesced(TensorList& outputs, TensorList& inputs,
                                              const c10d::AllgatherOptions& options) override {
    const auto convert = [&](TensorArguments& in) {
      return CollectiveCall{ANTIPHON_GROUP_METHOD(all_gather_coalesced), in.write(outputs),
                            in.read(inputs)};
    };
    return collective(OpType::ALLGATHER_COALESCED, "antiphon:all_gather_coalesced", outputs,
                      options, convert);
  }

  WorkPointer gather(TensorLists& outputs, TensorList& inputs,
                     const c10d::GatherOptions& options) override {
    const auto convert = [&](TensorArguments& in) {
      const int root = root_of(options);
      const Blocks to = rank_ == root ? Blocks(in.write(only(outputs))) : Blocks({}, Counts());
      return CollectiveCall{ANTIPHON_GROUP_METHOD(gather), to, in.read(only(inputs)), root};
    };
    return collective(OpType::GATHER, "antiphon:gather", flattened(outputs), options, convert);
  }

#if ANTIPHON_TORCH_VERSION >= 214
  WorkPointer gather_single(Tensor& output, Tensor& input,
                            const c10d::GatherOptions& options) override {
    const auto convert = [&](TensorArguments& in) {
      const int root = root_of(options);
      const Blocks to = rank_ == root ? Blocks(in.write(output)) : Blocks();
      return CollectiveCall{ANTIPHON_GROUP_METHOD(gather), to, in.read(input), root};
    };
    return collective(OpType::GATHER, "antiphon:gather", {output}, options, convert);
  }
#endif

  WorkPointer scatter(TensorList& outputs, TensorLists& inputs,
                      const c10d::ScatterOptions& options) override {
    const auto convert = [&](TensorArguments& in) {
      const int root = root_of(options);
      const Blocks from = rank_ == root ? Blocks(in.read(only(inputs))) : Blocks({}, Counts());
      return CollectiveCall{ANTIPHON_GROUP_METHOD(scatter), in.write(only(outputs)), from, root};
    };
    return collective(OpType::SCATTER, "antiphon:scatter", outputs, options, convert);
  }

  WorkPointer alltoall(TensorList& outputs, TensorList& inputs,
                       const c10d::AllToAllOptions& options) override {
    const auto convert = [&](TensorArguments& in) {
      return CollectiveCall{ANTIPHON_GROUP_METHOD(all_to_all), in.write(outputs), in.read(inputs)};
    };
    return collective(OpType::ALLTOALL, "antiphon:all_to_all", outputs, options, convert);
  }

  /// Always passes counts, since another rank may have given splits.
  WorkPointer alltoall_base(Tensor& output, Tensor& input, std::vector<std::int64_t>& output_splits,
                            std::vector<std::int64_t>& input_splits,
                            const c10d::AllToAllOptions& options) override {
    const auto convert = [&](TensorArguments& in) {
      return CollectiveCall{ANTIPHON_GROUP_METHOD(all_to_all),
                            Blocks{in.write(output), counts_of(output, output_splits, size_)},
                            ConstBlocks{in.read(input), counts_of(input, input_splits, size_)}};
    };
    return collective(OpType::ALLTOALL_BASE, "antiphon:all_to_all", {output}, options, convert);
  }

  /// As with NCCL, no rank passes it before the current streams of all ranks have done their work.
  WorkPointer barrier(const c10d::BarrierOptions& options) override {
    if (const auto device = cuda_device_of(options)) {
      synchronize_stream(*device);
    }
    return collective(OpType::BARRIER, "antiphon:barrier", {}, options, [](TensorArguments&) {
      return CollectiveCall{ANTIPHON_GROUP_METHOD(barrier)};
    });
  }

  /// Every timeout of the library names the missing ranks. The barrier runs on a key, so that the
  /// group stays usable after a timeout.
  void monitoredBarrier(const c10d::BarrierOptions& options, bool /*wait_all_ranks*/) override {
    const CallOptions limit = call_options_for(options.timeout);
    const auto own = communicator();
    const StatePointer pending = own->scheduler.earlier_work();
    const char* const title = "antiphon:monitored_barrier";
    Work::of(describe(*own, OpType::BARRIER, title, {}), new_key(*own).barrier(limit))
        ->wait(kNoTimeout);
    if (pending && !wait_interruptibly(*pending, limit.timeout->after(TimePoint::clock::now()))) {
      note_abandoned_wait();
      std::rethrow_exception(as_torch_error(
          own->status->name, title,
          Error(ErrorCode::timeout, "",
                "all ranks have called it, but it timed out waiting for an earlier collective")));
    }
  }

  WorkPointer send(TensorList& tensors, int to, int tag) override {
    TensorArguments in;
    const Buffer data = in.read(only(tensors));
    const auto own = communicator();
    const auto work =
        make_work(describe(*own, OpType::SEND, "antiphon:send", tensors), std::move(in));
    own->scheduler.start_message<void>(
        work->operation(), {.is_send = true, .peer = to, .tag = tag},
        [main = own->main, data, to, tag, limit = message_options(data)] {
          return main->group.send(data, to, Tag{tag}, limit);
        });
    return work;
  }

  WorkPointer recv(TensorList& tensors, int from, int tag) override {
    return receive(tensors, from, tag);
  }

  WorkPointer recvAnysource(TensorList& tensors, int tag) override {
    return receive(tensors, std::nullopt, tag);
  }

 private:
  /// The GPU whose stream a barrier waits for, if the program has used CUDA. torch does not pass on
  /// `options.device`. Without an index, it is the current device.
  [[nodiscard]] std::optional<c10::Device> cuda_device_of(
      const c10d::BarrierOptions& options) const {
    if (!is_cuda_initialized()) {
      return std::nullopt;
    }
    if (!options.device_ids.empty()) {
      return c10::Device(c10::kCUDA, static_cast<c10::DeviceIndex>(options.device_ids.front()));
    }
    const auto bound = getBoundDeviceId();
    return bound && bound->is_cuda() ? *bound : c10::Device(c10::kCUDA);
  }

  WorkPointer receive(TensorList& tensors, std::optional<int> from, int tag) {
    TensorArguments in;
    const Buffer data = in.write(only(tensors));
    const OpType type = from ? OpType::RECV : OpType::RECVANYSOURCE;
    const auto own = communicator();
    const auto work = make_work(describe(*own, type, "antiphon:recv", tensors), std::move(in));
    own->scheduler.start_message<Status>(
        work->operation(), {.is_send = false, .peer = from, .tag = tag},
        [main = own->main, data, from, tag, limit = message_options(data)] {
          return main->group.recv(data, from ? SourceFilter(*from) : SourceFilter(any_source),
                                  Tag{tag}, limit);
        });
    return work;
  }
};

// NOLINTEND(modernize-use-override, readability-identifier-naming)

}  // namespace antiphon::torch_backend
