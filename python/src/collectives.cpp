#include "python/src/submit.hpp"

namespace antiphon::python {
namespace {

using nb::handle;
using enum Loans::Use;

std::vector<Buffer> list_of(Arguments& in, handle objects, Loans::Use use, std::string_view name) {
  if (!is_list(objects)) {
    refuse("`{}` is of the type {}; expected a list of arrays", name,
           nb::inst_name(objects).c_str());
  }
  std::vector<Buffer> buffers;
  for (const handle object : objects) {
    buffers.push_back(in.array(object, use, name));
  }
  return buffers;
}

Blocks blocks_of(Arguments& in, handle object, handle counts, Loans::Use use,
                 std::string_view name) {
  if (counts.is_none()) {
    return is_list(object) ? Blocks(list_of(in, object, use, name))
                           : Blocks(in.array(object, use, name));
  }
  return {in.array(object, use, name), integers_of<std::int64_t>(counts, "counts")};
}

/// Always with counts, so that the other ranks need not know the form that the root has used.
Blocks root_blocks_of(Arguments& in, handle object, handle counts, int root, Loans::Use use,
                      std::string_view name) {
  if (in.group.rank() != root) {
    return {{}, Counts()};
  }
  Blocks given = blocks_of(in, object, counts, use, name);
  const auto size = static_cast<std::size_t>(in.group.size());
  const bool is_divisible = given.form() == BlockForm::even && given.buffer().count() % size == 0;
  return is_divisible ? Blocks(given.buffer(), std::vector(size, given.buffer().count() / size))
                      : given;
}

ReduceOp op_of(Arguments& in, handle object) {
  if (object.is_none()) {
    return {};
  }
  const auto [code, factor] = nb::cast<std::pair<std::uint8_t, nb::object>>(
      call_python("antiphon._reduce_op", "parts_of", object));
  return factor.is_none() ? ReduceOp(RedOpType{code})
         : nb::isinstance<nb::float_>(factor)
             ? ReduceOp::premul_sum(nb::cast<double>(factor))
             : ReduceOp::premul_sum(in.array(factor, read, "factor"));
}

/// The arguments of a reduction that is in place unless it has an `output`.
struct Reduction {
  Reduction(Arguments& in, handle data, handle given_output, handle given_op,
            Loans::Use use = write)
      : input(in.array(data, given_output.is_none() ? use : read, "data")),
        output(given_output.is_none() ? input : in.array(given_output, use, "output")),
        op(op_of(in, given_op)) {}

  Buffer input;
  Buffer output;
  ReduceOp op;
};

void bind_reductions(GroupClass& type) {
  define_collective(
      type, "all_reduce", +[](Arguments& in, handle data, handle output, handle op) -> Call {
        return [call = Reduction(in, data, output, op)](const Group& group,
                                                        const CallOptions& options) {
          return group.all_reduce(call.output, call.input, call.op, options);
        };
      });
  define_collective(
      type, "scan", +[](Arguments& in, handle data, handle output, handle op) -> Call {
        return [call = Reduction(in, data, output, op)](const Group& group,
                                                        const CallOptions& options) {
          return group.scan(call.output, call.input, call.op, options);
        };
      });
  define_collective(
      type, "exclusive_scan", +[](Arguments& in, handle data, handle output, handle op) -> Call {
        return [call = Reduction(in, data, output, op)](const Group& group,
                                                        const CallOptions& options) {
          return group.exclusive_scan(call.output, call.input, call.op, options);
        };
      });
  define_collective(
      type, "reduce",
      +[](Arguments& in, handle data, handle output, handle given_root, handle op) -> Call {
        const int root = integer_of<int>(given_root, "root");
        const Reduction call(in, data, output, op, in.group.rank() == root ? write : read);
        return [=](const Group& group, const CallOptions& options) {
          return group.reduce(call.output, call.input, root, call.op, options);
        };
      });
  define_collective(
      type, "reduce_scatter",
      +[](Arguments& in, handle output, handle input, handle counts, handle given_op) -> Call {
        const ReduceOp op = op_of(in, given_op);
        if (input.is_none()) {
          const Blocks data = blocks_of(in, output, counts, write, "output");
          return [=](const Group& group, const CallOptions& options) {
            return group.reduce_scatter(data, op, options);
          };
        }
        const Buffer to = in.array(output, write, "output");
        const Blocks from = blocks_of(in, input, counts, read, "input");
        return [=](const Group& group, const CallOptions& options) {
          return group.reduce_scatter(to, from, op, options);
        };
      });
}

void bind_movements(GroupClass& type) {
  define_collective(
      type, "barrier", +[](Arguments& /*in*/) -> Call {
        return
            [](const Group& group, const CallOptions& options) { return group.barrier(options); };
      });
  define_collective(
      type, "broadcast", +[](Arguments& in, handle data, handle given_root) -> Call {
        const int root = integer_of<int>(given_root, "root");
        const Buffer buffer = in.array(data, in.group.rank() == root ? read : write, "data");
        return [=](const Group& group, const CallOptions& options) {
          return group.broadcast(buffer, root, options);
        };
      });
  define_collective(
      type, "all_gather", +[](Arguments& in, handle output, handle input, handle counts) -> Call {
        const Blocks to = blocks_of(in, output, counts, write, "output");
        const auto from =
            input.is_none() ? std::nullopt : std::optional(in.array(input, read, "input"));
        return [=](const Group& group, const CallOptions& options) {
          return from ? group.all_gather(to, *from, options) : group.all_gather(to, options);
        };
      });
  define_collective(
      type, "gather",
      +[](Arguments& in, handle output, handle input, handle counts, handle given_root) -> Call {
        const int root = integer_of<int>(given_root, "root");
        const Blocks to = root_blocks_of(in, output, counts, root, write, "output");
        const Buffer from = in.array(input, read, "input");
        return [=](const Group& group, const CallOptions& options) {
          return group.gather(to, from, root, options);
        };
      });
  define_collective(
      type, "scatter",
      +[](Arguments& in, handle output, handle input, handle counts, handle given_root) -> Call {
        const int root = integer_of<int>(given_root, "root");
        const Buffer to = in.array(output, write, "output");
        const Blocks from = root_blocks_of(in, input, counts, root, read, "input");
        return [=](const Group& group, const CallOptions& options) {
          return group.scatter(to, from, root, options);
        };
      });
  define_collective(
      type, "all_to_all",
      +[](Arguments& in, handle output, handle input, handle output_counts,
          handle input_counts) -> Call {
        if (input.is_none() && !input_counts.is_none()) {
          refuse("there are `input_counts`, but no `input`");
        }
        const Blocks to = blocks_of(in, output, output_counts, write, "output");
        const Blocks from =
            input.is_none() ? to : blocks_of(in, input, input_counts, read, "input");
        return [=](const Group& group, const CallOptions& options) {
          return group.all_to_all(to, from, options);
        };
      });
}

void bind_coalesced(GroupClass& type) {
  define_collective(
      type, "all_reduce_coalesced", +[](Arguments& in, handle data, handle given_op) -> Call {
        const BufferList list = list_of(in, data, write, "data");
        const ReduceOp op = op_of(in, given_op);
        return [=](const Group& group, const CallOptions& options) {
          return group.all_reduce_coalesced(list, op, options);
        };
      });
  define_collective(
      type, "reduce_coalesced",
      +[](Arguments& in, handle data, handle given_root, handle given_op) -> Call {
        const int root = integer_of<int>(given_root, "root");
        const BufferList list = list_of(in, data, in.group.rank() == root ? write : read, "data");
        const ReduceOp op = op_of(in, given_op);
        return [=](const Group& group, const CallOptions& options) {
          return group.reduce_coalesced(list, root, op, options);
        };
      });
  define_collective(
      type, "broadcast_coalesced", +[](Arguments& in, handle data, handle given_root) -> Call {
        const int root = integer_of<int>(given_root, "root");
        const BufferList list = list_of(in, data, in.group.rank() == root ? read : write, "data");
        return [=](const Group& group, const CallOptions& options) {
          return group.broadcast_coalesced(list, root, options);
        };
      });
  define_collective(
      type, "all_gather_coalesced", +[](Arguments& in, handle outputs, handle inputs) -> Call {
        const BufferList to = list_of(in, outputs, write, "outputs");
        const ConstBufferList from = list_of(in, inputs, read, "inputs");
        return [=](const Group& group, const CallOptions& options) {
          return group.all_gather_coalesced(to, from, options);
        };
      });
  define_collective(
      type, "reduce_scatter_coalesced",
      +[](Arguments& in, handle outputs, handle inputs, handle given_op) -> Call {
        const BufferList to = list_of(in, outputs, write, "outputs");
        const ConstBufferList from = list_of(in, inputs, read, "inputs");
        const ReduceOp op = op_of(in, given_op);
        return [=](const Group& group, const CallOptions& options) {
          return group.reduce_scatter_coalesced(to, from, op, options);
        };
      });
}

nb::tuple parts_of(const ReduceOp& op) {
  const auto* const factor = std::get_if<double>(&op.factor());
  return nb::make_tuple(static_cast<int>(op.op()),
                        factor != nullptr ? std::optional(*factor) : std::nullopt);
}

}  // namespace

void bind_collectives(nb::module_& module, GroupClass& type) {
  bind_reductions(type);
  bind_movements(type);
  bind_coalesced(type);
  module.def("parse_op", [](std::string_view text) {
    // Python keeps a factor as a double. `box` refuses an integer that does not fit one.
    return parts_of(ReduceOp::unbox(ReduceOp::parse(text).box()));
  });
  module.def("unbox_op", [](const nb::bytes& boxed) {
    return parts_of(ReduceOp::unbox({static_cast<const std::byte*>(boxed.data()), boxed.size()}));
  });
  module.def(
      "box_op",
      [](std::uint8_t code, std::optional<double> factor) {
        const auto boxed =
            (factor ? ReduceOp::premul_sum(*factor) : ReduceOp(RedOpType{code})).box();
        return nb::bytes(boxed.data(), boxed.size());
      },
      nb::arg(), nb::arg().none());
}

}  // namespace antiphon::python
