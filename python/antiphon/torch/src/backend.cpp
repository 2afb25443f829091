#include "backend.hpp"

#include "sparse.hpp"

#include <algorithm>
#include <utility>

namespace antiphon::torch_backend {
namespace {

using c10d::OpType;

int root_of(const auto& options) {
  if (!std::in_range<int>(options.rootRank)) {
    refuse(c10::str("the root is ", options.rootRank, ", which is not a rank of the group"));
  }
  return static_cast<int>(options.rootRank);
}

TensorList flattened(const std::vector<TensorList>& lists) {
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

/// Splits are in rows, and equal if there are none.
Counts counts_of(const Tensor& tensor, std::vector<std::int64_t> splits, int ranks) {
  const std::int64_t rows = tensor.dim() > 0 ? tensor.size(0) : 1;
  if (splits.empty() && rows % ranks != 0) {
    refuse(c10::str("a tensor of ", rows, " rows cannot be split equally among ", ranks, " ranks"));
  }
  splits.resize(splits.empty() ? static_cast<std::size_t>(ranks) : splits.size(), rows / ranks);
  for (std::int64_t& split : splits) {
    if (split < 0 || split > rows) {
      refuse(c10::str("a split has ", split, " rows, but its tensor has ", rows));
    }
    split *= rows > 0 ? tensor.numel() / rows : 1;
  }
  return splits;
}

}  // namespace

Backend::Backend(const Group& group, std::chrono::milliseconds timeout, OnClose on_close)
    : c10d::Backend(group.rank(), group.size()),
      group_(group),
      options_(c10::make_intrusive<Options>("antiphon", timeout)),
      on_close_(std::move(on_close)),
      main_(std::make_shared<Sequence>(group)) {}

void Backend::abort() {
  group_.abort("its process group was aborted");
  close(/*has_given_up=*/true);
}

void Backend::shutdown() {
  if (!has_program_given_up()) {
    // As with Gloo, the collectives that have been started still end. Each has its timeout.
    while (const StatePointer pending = scheduler_.earlier_work()) {
      wait_attentively(*pending, TimePoint::max());
    }
    close(/*has_given_up=*/false);
    return;
  }
  if (scheduler_.earlier_work()) {
    group_.abort("its process group was destroyed after an interruption or a timeout");
  }
  close(/*has_given_up=*/true);
}

void Backend::close(bool has_given_up) {
  if (!is_closed_.exchange(true)) {
    std::exchange(on_close_, nullptr)(has_given_up);
  }
}

template <class Prepare>
WorkPointer Backend::collective(OpType type, const char* title, TensorList results,
                                std::chrono::milliseconds timeout, Prepare prepare) {
  Tensors tensors;
  Launch launch;
  try {
    launch = prepare(tensors);
  } catch (const std::exception&) {
    launch = Launch::refusal();
  }
  return start_collective({rank_, type, title, std::move(results)}, std::move(tensors), timeout,
                          std::move(launch));
}

WorkPointer Backend::start_collective(Work::Description description, Tensors tensors,
                                      std::chrono::milliseconds timeout, Launch launch) {
  const char* const title = description.title;
  const bool is_barrier = description.type == OpType::BARRIER;
  auto work = c10::make_intrusive<Work>(std::move(description), std::move(tensors));
  const OperationPointer& operation = work->operation();
  operation->sequence = CallbackScope::current().sequence(main_);
  operation->number = ++operation->sequence->collectives;
  operation->is_staged = launch.has_parts || operation->tensors.has_copies();
  scheduler_.start_collective(operation, is_barrier && operation->sequence == main_,
                              std::move(launch),
                              {operation->sequence, operation->number, within(timeout), title});
  return work;
}

WorkPointer Backend::allreduce(TensorList& tensors, const c10d::AllreduceOptions& options) {
  if (tensors.size() == 1 && tensors.front().is_sparse()) {
    return allreduce_sparse(tensors, options);
  }
  const auto prepare = [&](Tensors& own) {
    const Buffer data = own.write(only(tensors));
    return Launch::single(
        [data, op = own.op(options.reduceOp)](const Group& group, const CallOptions& limit) {
          return group.all_reduce(data, op, limit);
        });
  };
  return collective(OpType::ALLREDUCE, "antiphon:all_reduce", tensors, options.timeout, prepare);
}

WorkPointer Backend::allreduce_sparse(TensorList& tensors, const c10d::AllreduceOptions& options) {
  const auto prepare = [&](Tensors& own) {
    own.write_sparse(only(tensors));
    const auto op = static_cast<RedOpType>(options.reduceOp.op_);
    return Launch::in_parts(1, [tensor = only(tensors), op](const Group& key) {
      return all_reduce_sparse(key, tensor, op);
    });
  };
  return collective(OpType::_ALLREDUCE_SPARSE, "antiphon:sparse_all_reduce", tensors,
                    options.timeout, prepare);
}

WorkPointer Backend::allreduce_coalesced(TensorList& tensors,
                                         const c10d::AllreduceCoalescedOptions& options) {
  const auto prepare = [&](Tensors& own) {
    const std::vector<Buffer> data = own.write(tensors);
    const ReduceOp op = own.op(options.reduceOp);
    if (have_one_type(tensors)) {
      return Launch::single([data, op](const Group& group, const CallOptions& limit) {
        return group.all_reduce_coalesced(data, op, limit);
      });
    }
    return Launch::one_by_one(data.size(), [data, op](const Group& key, std::size_t index) {
      return key.all_reduce(data[index], op);
    });
  };
  return collective(OpType::ALLREDUCE_COALESCED, "antiphon:all_reduce_coalesced", tensors,
                    options.timeout, prepare);
}

WorkPointer Backend::reduce(TensorList& tensors, const c10d::ReduceOptions& options) {
  const auto prepare = [&](Tensors& own) {
    const int root = root_of(options);
    const Buffer data = own.use(only(tensors), rank_ == root);
    return Launch::single(
        [data, root, op = own.op(options.reduceOp)](const Group& group, const CallOptions& limit) {
          return group.reduce(data, root, op, limit);
        });
  };
  return collective(OpType::REDUCE, "antiphon:reduce", tensors, options.timeout, prepare);
}

WorkPointer Backend::reduce_scatter(TensorList& outputs, std::vector<TensorList>& inputs,
                                    const c10d::ReduceScatterOptions& options) {
  const auto prepare = [&](Tensors& own) {
    const Buffer to = own.write(only(outputs));
    const std::vector<Buffer> from = own.read(only(inputs));
    return Launch::single(
        [to, from, op = own.op(options.reduceOp)](const Group& group, const CallOptions& limit) {
          return group.reduce_scatter(to, from, op, limit);
        });
  };
  return collective(OpType::REDUCE_SCATTER, "antiphon:reduce_scatter", outputs, options.timeout,
                    prepare);
}

WorkPointer Backend::_reduce_scatter_base(Tensor& output, Tensor& input,
                                          const c10d::ReduceScatterOptions& options) {
  const auto prepare = [&](Tensors& own) {
    const Buffer to = own.write(output);
    const Buffer from = own.read(input);
    return Launch::single(
        [to, from, op = own.op(options.reduceOp)](const Group& group, const CallOptions& limit) {
          return group.reduce_scatter(to, from, op, limit);
        });
  };
  return collective(OpType::_REDUCE_SCATTER_BASE, "antiphon:reduce_scatter", {output},
                    options.timeout, prepare);
}

WorkPointer Backend::reduce_scatter_tensor_coalesced(TensorList& outputs, TensorList& inputs,
                                                     const c10d::ReduceScatterOptions& options) {
  const auto prepare = [&](Tensors& own) {
    const std::vector<Buffer> to = own.write(outputs);
    const std::vector<Buffer> from = own.read(inputs);
    const ReduceOp op = own.op(options.reduceOp);
    if (have_one_type(inputs) || to.size() != from.size()) {
      return Launch::single([to, from, op](const Group& group, const CallOptions& limit) {
        return group.reduce_scatter_coalesced(to, from, op, limit);
      });
    }
    return Launch::one_by_one(to.size(), [to, from, op](const Group& key, std::size_t index) {
      return key.reduce_scatter(to[index], from[index], op);
    });
  };
  return collective(OpType::REDUCE_SCATTER, "antiphon:reduce_scatter_coalesced", outputs,
                    options.timeout, prepare);
}

WorkPointer Backend::broadcast(TensorList& tensors, const c10d::BroadcastOptions& options) {
  const auto prepare = [&](Tensors& own) {
    const int root = root_of(options);
    const Buffer data = own.use(only(tensors), rank_ != root);
    return Launch::single([data, root](const Group& group, const CallOptions& limit) {
      return group.broadcast(data, root, limit);
    });
  };
  return collective(OpType::BROADCAST, "antiphon:broadcast", tensors, options.timeout, prepare);
}

WorkPointer Backend::allgather(std::vector<TensorList>& outputs, TensorList& inputs,
                               const c10d::AllgatherOptions& options) {
  const auto prepare = [&](Tensors& own) {
    const std::vector<Buffer> to = own.write(only(outputs));
    const Buffer from = own.read(only(inputs));
    return Launch::single([to, from](const Group& group, const CallOptions& limit) {
      return group.all_gather(to, from, limit);
    });
  };
  return collective(OpType::ALLGATHER, "antiphon:all_gather", flattened(outputs), options.timeout,
                    prepare);
}

WorkPointer Backend::_allgather_base(Tensor& output, Tensor& input,
                                     const c10d::AllgatherOptions& options) {
  const auto prepare = [&](Tensors& own) {
    const Buffer to = own.write(output);
    const Buffer from = own.read(input);
    return Launch::single([to, from](const Group& group, const CallOptions& limit) {
      return group.all_gather(to, from, limit);
    });
  };
  return collective(OpType::_ALLGATHER_BASE, "antiphon:all_gather", {output}, options.timeout,
                    prepare);
}

// `outputs` has a list for each rank, with a tensor for each input.
WorkPointer Backend::allgather_coalesced(std::vector<TensorList>& outputs, TensorList& inputs,
                                         const c10d::AllgatherOptions& options) {
  const auto prepare = [&](Tensors& own) {
    const std::vector<Buffer> from = own.read(inputs);
    std::vector<std::vector<Buffer>> to(inputs.size());
    for (const TensorList& list : outputs) {
      if (list.size() != inputs.size()) {
        refuse(c10::str("there are ", inputs.size(), " inputs, but a list of ", list.size(),
                        " outputs"));
      }
      for (std::size_t index = 0; index < list.size(); ++index) {
        to[index].push_back(own.write(list[index]));
      }
    }
    return Launch::one_by_one(from.size(), [to, from](const Group& key, std::size_t index) {
      return key.all_gather(to[index], from[index]);
    });
  };
  return collective(OpType::ALLGATHER_COALESCED, "antiphon:all_gather_coalesced",
                    flattened(outputs), options.timeout, prepare);
}

WorkPointer Backend::allgather_into_tensor_coalesced(TensorList& outputs, TensorList& inputs,
                                                     const c10d::AllgatherOptions& options) {
  const auto prepare = [&](Tensors& own) {
    const std::vector<Buffer> to = own.write(outputs);
    const std::vector<Buffer> from = own.read(inputs);
    return Launch::single([to, from](const Group& group, const CallOptions& limit) {
      return group.all_gather_coalesced(to, from, limit);
    });
  };
  return collective(OpType::ALLGATHER_COALESCED, "antiphon:all_gather_coalesced", outputs,
                    options.timeout, prepare);
}

WorkPointer Backend::gather(std::vector<TensorList>& outputs, TensorList& inputs,
                            const c10d::GatherOptions& options) {
  const auto prepare = [&](Tensors& own) {
    const int root = root_of(options);
    const Blocks to = rank_ == root ? Blocks(own.write(only(outputs))) : Blocks({}, Counts());
    const Buffer from = own.read(only(inputs));
    return Launch::single([to, from, root](const Group& group, const CallOptions& limit) {
      return group.gather(to, from, root, limit);
    });
  };
  return collective(OpType::GATHER, "antiphon:gather", flattened(outputs), options.timeout,
                    prepare);
}

#if TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 216
WorkPointer Backend::gather_single(Tensor& output, Tensor& input,
                                   const c10d::GatherOptions& options) {
  const auto prepare = [&](Tensors& own) {
    const int root = root_of(options);
    const Blocks to = rank_ == root ? Blocks(own.write(output)) : Blocks();
    const Buffer from = own.read(input);
    return Launch::single([to, from, root](const Group& group, const CallOptions& limit) {
      return group.gather(to, from, root, limit);
    });
  };
  return collective(OpType::GATHER, "antiphon:gather", {output}, options.timeout, prepare);
}
#endif

WorkPointer Backend::scatter(TensorList& outputs, std::vector<TensorList>& inputs,
                             const c10d::ScatterOptions& options) {
  const auto prepare = [&](Tensors& own) {
    const int root = root_of(options);
    const Blocks from = rank_ == root ? Blocks(own.read(only(inputs))) : Blocks({}, Counts());
    const Buffer to = own.write(only(outputs));
    return Launch::single([to, from, root](const Group& group, const CallOptions& limit) {
      return group.scatter(to, from, root, limit);
    });
  };
  return collective(OpType::SCATTER, "antiphon:scatter", outputs, options.timeout, prepare);
}

WorkPointer Backend::alltoall(TensorList& outputs, TensorList& inputs,
                              const c10d::AllToAllOptions& options) {
  const auto prepare = [&](Tensors& own) {
    const std::vector<Buffer> to = own.write(outputs);
    const std::vector<Buffer> from = own.read(inputs);
    return Launch::single([to, from](const Group& group, const CallOptions& limit) {
      return group.all_to_all(to, from, limit);
    });
  };
  return collective(OpType::ALLTOALL, "antiphon:all_to_all", outputs, options.timeout, prepare);
}

// Always with counts, since any other rank may have given splits.
WorkPointer Backend::alltoall_base(Tensor& output, Tensor& input,
                                   std::vector<std::int64_t>& output_splits,
                                   std::vector<std::int64_t>& input_splits,
                                   const c10d::AllToAllOptions& options) {
  const auto prepare = [&](Tensors& own) {
    const Blocks to{own.write(output), counts_of(output, output_splits, size_)};
    const ConstBlocks from{own.read(input), counts_of(input, input_splits, size_)};
    return Launch::single([to, from](const Group& group, const CallOptions& limit) {
      return group.all_to_all(to, from, limit);
    });
  };
  return collective(OpType::ALLTOALL_BASE, "antiphon:all_to_all", {output}, options.timeout,
                    prepare);
}

WorkPointer Backend::barrier(const c10d::BarrierOptions& options) {
  return collective(OpType::BARRIER, "antiphon:barrier", {}, options.timeout, [](Tensors&) {
    return Launch::single(
        [](const Group& group, const CallOptions& limit) { return group.barrier(limit); });
  });
}

// Any timeout names all the ranks that have not come. On a key, it leaves the group usable.
void Backend::monitoredBarrier(const c10d::BarrierOptions& options, bool /*wait_all_ranks*/) {
  const CallOptions limit = within(options.timeout);
  const StatePointer pending = scheduler_.earlier_work();
  Future<void> met = new_key().with_name("monitored_barrier").barrier(limit);
  c10::make_intrusive<Work>(
      Work::Description{rank_, OpType::BARRIER, "antiphon:monitored_barrier", {}}, std::move(met),
      Tensors())
      ->wait(kNoTimeout);
  if (pending && !wait_attentively(*pending, limit.timeout->after(TimePoint::clock::now()))) {
    note_abandoned_wait();
    std::rethrow_exception(as_torch_error(
        "monitored_barrier: all ranks have come, but it has timed out waiting for an earlier "
        "collective of its group"));
  }
}

WorkPointer Backend::send(TensorList& tensors, int to, int tag) {
  Tensors own;
  const Buffer data = own.read(only(tensors));
  auto work = c10::make_intrusive<Work>(
      Work::Description{rank_, OpType::SEND, "antiphon:send", tensors, options_->timeout},
      std::move(own));
  scheduler_.start_message<void>(
      work->operation(), {.is_send = true, .peer = to, .tag = tag}, [main = main_, data, to, tag] {
        return main->group.send(data, to, Tag{tag}, {.timeout = no_timeout});
      });
  return work;
}

WorkPointer Backend::recv(TensorList& tensors, int from, int tag) {
  return receive(tensors, from, tag);
}

WorkPointer Backend::recvAnysource(TensorList& tensors, int tag) {
  return receive(tensors, std::nullopt, tag);
}

WorkPointer Backend::receive(TensorList& tensors, std::optional<int> from, int tag) {
  Tensors own;
  const Buffer data = own.write(only(tensors));
  const OpType type = from ? OpType::RECV : OpType::RECVANYSOURCE;
  auto work = c10::make_intrusive<Work>(
      Work::Description{rank_, type, "antiphon:recv", tensors, options_->timeout}, std::move(own));
  scheduler_.start_message<Status>(
      work->operation(), {.is_send = false, .peer = from, .tag = tag},
      [main = main_, data, from, tag] {
        return main->group.recv(data, from ? SourceFilter(*from) : SourceFilter(any_source),
                                Tag{tag}, {.timeout = no_timeout});
      });
  return work;
}

}  // namespace antiphon::torch_backend
