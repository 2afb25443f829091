#include "../../common/group_method.hpp"
#include "bindings.hpp"
#include "scheduler.hpp"
#include "sparse.hpp"
#include "work.hpp"

#include <pybind11/chrono.h>
#include <pybind11/functional.h>
#include <torch/version.h>

#include <algorithm>
#include <bit>
#include <utility>

namespace antiphon::torch_backend {
namespace {

using c10d::OpType;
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
    reject("a rank has one tensor or list in an operation, not ", list.size());
  }
  return list.front();
}

TensorList flattened(const TensorLists& lists) {
  TensorList all;
  for (const TensorList& list : lists) {
    all.insert(all.end(), list.begin(), list.end());
  }
  return all;
}

bool have_one_type(const TensorList& tensors) {
  return std::ranges::adjacent_find(tensors, std::not_equal_to(), &Tensor::scalar_type) ==
         tensors.end();
}

/// Converts torch's splits, which count rows, to counts of elements. No splits means equal splits.
Counts counts_of(const Tensor& tensor, std::vector<std::int64_t> splits, int ranks) {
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

/// Implements a c10d process group on a `Group`. Where torch has renamed a method, this class
/// overrides the old name, to which the new name forwards.
class Backend final : public c10d::Backend {
 public:
  /// Called once, when the process group is destroyed or aborted. The argument is true if the
  /// shutdown should not wait for other ranks.
  using OnClose = std::function<void(bool)>;

  Backend(const Group& group, std::chrono::milliseconds timeout, OnClose on_close)
      : c10d::Backend(group.rank(), group.size()),
        options_(c10::make_intrusive<Options>("antiphon", timeout)),
        on_close_(std::move(on_close)),
        main_(std::make_shared<Sequence>(group)) {}

  /// A keyed view that no other call returns. Ranks must ask for theirs in the same order.
  [[nodiscard]] Group new_key() {
    return main_->key_for_program(++key_count_).with_timeout(options_->timeout);
  }

  // NOLINTNEXTLINE(readability-const-return-type): c10d declares it so
  const std::string getBackendName() const override { return "antiphon"; }
  // NOLINTBEGIN(modernize-use-override, readability-identifier-naming): an older torch lacks them
  c10::intrusive_ptr<Options> getBackendOptions() { return options_; }
  void setTimeout(std::chrono::milliseconds timeout) { options_->timeout = timeout; }
  // NOLINTEND(modernize-use-override, readability-identifier-naming)
  void setSequenceNumberForGroup() override {}
  std::uint64_t getSequenceNumberForGroup() override { return main_->collective_count; }

  void abort() override {
    main_->group.abort("its process group was aborted");
    close(/*is_hurried=*/true);
  }

  /// As Gloo does, waits for the collectives that have been started, each until its own timeout.
  /// If the program has just abandoned a wait, it aborts them instead.
  void shutdown() override {
    const bool is_hurried = has_abandoned_wait();
    while (const StatePointer pending = scheduler_.earlier_work()) {
      if (is_hurried) {
        main_->group.abort("its process group was destroyed after an interruption or a timeout");
        break;
      }
      wait_interruptibly(*pending, TimePoint::max());
    }
    close(is_hurried);
  }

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

#if TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 216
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

  WorkPointer barrier(const c10d::BarrierOptions& options) override {
    return collective(OpType::BARRIER, "antiphon:barrier", {}, options, [](TensorArguments&) {
      return CollectiveCall{ANTIPHON_GROUP_METHOD(barrier)};
    });
  }

  /// Every timeout of the library names the missing ranks. The barrier runs on a key, so that the
  /// group stays usable after a timeout.
  void monitoredBarrier(const c10d::BarrierOptions& options, bool /*wait_all_ranks*/) override {
    const CallOptions limit = call_options_for(options.timeout);
    const StatePointer pending = scheduler_.earlier_work();
    Work::of({rank_, OpType::BARRIER, "antiphon:monitored_barrier", {}},
             new_key().with_name("monitored_barrier").barrier(limit))
        ->wait(kNoTimeout);
    if (pending && !wait_interruptibly(*pending, limit.timeout->after(TimePoint::clock::now()))) {
      note_abandoned_wait();
      std::rethrow_exception(as_torch_error(
          "monitored_barrier: all ranks have come, but it has timed out waiting for an earlier "
          "collective of its group"));
    }
  }

  WorkPointer send(TensorList& tensors, int to, int tag) override {
    TensorArguments in;
    const Buffer data = in.read(only(tensors));
    auto work = c10::make_intrusive<Work>(
        Work::Description{rank_, OpType::SEND, "antiphon:send", tensors, options_->timeout},
        std::move(in));
    scheduler_.start_message<void>(work->operation(), {.is_send = true, .peer = to, .tag = tag},
                                   [main = main_, data, to, tag] {
                                     return main->group.send(data, to, Tag{tag},
                                                             {.timeout = no_timeout});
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
  /// Issues a collective. `convert(arguments)` adds the tensors, and returns a `CollectiveCall`. If
  /// it throws, the collective keeps its place in the order, and fails on every rank.
  template <class Convert>
  WorkPointer collective(OpType type, const char* title, TensorList results, const auto& options,
                         Convert convert) {
    TensorArguments arguments;
    CollectiveCall call;
    try {
      call = convert(arguments);
    } catch (const std::exception&) {
      call.failure = std::current_exception();
    }
    call.title = title;
    call.options = call_options_for(options.timeout);
    return schedule({rank_, type, title, std::move(results)}, std::move(arguments),
                    std::move(call));
  }

  [[nodiscard]] CallOptions call_options_for(std::chrono::milliseconds timeout) const {
    return {.timeout = Timeout(timeout == c10d::kUnsetTimeout ? options_->timeout : timeout)};
  }

  WorkPointer schedule(Work::Description description, TensorArguments arguments,
                       CollectiveCall call) {
    const bool is_barrier = description.type == OpType::BARRIER;
    auto work = c10::make_intrusive<Work>(std::move(description), std::move(arguments));
    const OperationPointer& operation = work->operation();
    operation->sequence = CallbackScope::current().sequence(main_);
    operation->number = ++operation->sequence->collective_count;
    operation->is_staged = call.part_count.has_value() || operation->tensors.has_copies();
    scheduler_.start_collective(operation, std::move(call),
                                is_barrier && operation->sequence == main_);
    return work;
  }

  WorkPointer receive(TensorList& tensors, std::optional<int> from, int tag) {
    TensorArguments in;
    const Buffer data = in.write(only(tensors));
    const OpType type = from ? OpType::RECV : OpType::RECVANYSOURCE;
    auto work = c10::make_intrusive<Work>(
        Work::Description{rank_, type, "antiphon:recv", tensors, options_->timeout}, std::move(in));
    scheduler_.start_message<Status>(
        work->operation(), {.is_send = false, .peer = from, .tag = tag},
        [main = main_, data, from, tag] {
          return main->group.recv(data, from ? SourceFilter(*from) : SourceFilter(any_source),
                                  Tag{tag}, {.timeout = no_timeout});
        });
    return work;
  }

  void close(bool is_hurried) {
    if (!is_closed_.exchange(true)) {
      std::exchange(on_close_, nullptr)(is_hurried);
    }
  }

  c10::intrusive_ptr<Options> options_;
  OnClose on_close_;
  std::atomic<bool> is_closed_ = false;
  std::atomic<std::uint64_t> key_count_ = 0;
  std::shared_ptr<Sequence> main_;
  Scheduler scheduler_;
};

}  // namespace

HookGroup HookGroup::of(c10d::Backend& backend) {
  auto* const own = dynamic_cast<Backend*>(&backend);
  if (own == nullptr) {
    throw py::value_error("the model's process group has the backend " + backend.getBackendName() +
                          ", not antiphon");
  }
  return {own->new_key(), own->getBackendOptions()};
}

void bind_backend(py::module_& module) {
  // The group comes as an address, since pybind11 does not know the types of `antiphon._core`.
  const auto make = [](std::uintptr_t group, std::chrono::milliseconds timeout,
                       Backend::OnClose on_close) {
    return c10::make_intrusive<Backend>(*std::bit_cast<const Group*>(group), timeout,
                                        std::move(on_close));
  };
  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
      .def(py::init(make))
      .def_property_readonly("options", &Backend::getBackendOptions);
}

}  // namespace antiphon::torch_backend
