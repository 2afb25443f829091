#include "python/src/define.hpp"

namespace antiphon::python {
namespace {

using enum Access;

std::vector<Buffer> list_of(const Arguments& in, handle arrays, Access access,
                            std::string_view name) {
  if (!is_list(arrays)) {
    reject("`{}` is of the type {}; expected a list of arrays", name,
           nb::inst_name(arrays).c_str());
  }
  std::vector<Buffer> buffers;
  for (const handle array : arrays) {
    buffers.push_back(in.array(array, access, name));
  }
  return buffers;
}

Blocks blocks_of(const Arguments& in, handle object, handle counts, Access access,
                 std::string_view name) {
  if (counts.is_none()) {
    return is_list(object) ? Blocks(list_of(in, object, access, name))
                           : Blocks(in.array(object, access, name));
  }
  return {in.array(object, access, name), integers_of<std::int64_t>(counts, "counts")};
}

/// The blocks of a gather or scatter. They always have counts, so that the other ranks need not
/// know which form the root has used.
Blocks root_blocks_of(const Arguments& in, handle object, handle counts, int root, Access access,
                      std::string_view name) {
  if (in.group.rank() != root) {
    return {{}, Counts()};
  }
  Blocks given = blocks_of(in, object, counts, access, name);
  const auto size = static_cast<std::size_t>(in.group.size());
  const bool is_divisible = given.form() == BlockForm::even && given.buffer().count() % size == 0;
  return is_divisible ? Blocks(given.buffer(), std::vector(size, given.buffer().count() / size))
                      : given;
}

ReduceOp op_of(const Arguments& in, handle op) {
  if (op.is_none()) {
    return {};
  }
  const auto [code, factor] = nb::cast<std::pair<std::uint8_t, nb::object>>(
      call_python("antiphon._reduce_op", "parts_of", op));
  return factor.is_none() ? ReduceOp(RedOpType{code})
         : nb::isinstance<nb::float_>(factor)
             ? ReduceOp::premul_sum(nb::cast<double>(factor))
             : ReduceOp::premul_sum(in.array(factor, read, "factor"));
}

/// The output and the input of a reduction, which is in place unless it has an `output`.
std::pair<Buffer, Buffer> operands_of(const Arguments& in, handle data, handle output,
                                      Access access = write) {
  const Buffer input = in.array(data, output.is_none() ? access : read, "data");
  return {output.is_none() ? input : in.array(output, access, "output"), input};
}

template <class Method>
void define_reduction(GroupClass& type, const char* name, Method /*method*/) {
  define_collective(type, name, [](const Arguments& in, handle data, handle output, handle op) {
    const auto [to, from] = operands_of(in, data, output);
    return Call{Method(), to, from, op_of(in, op)};
  });
}

Call convert_reduce(const Arguments& in, handle data, handle output, handle given_root, handle op) {
  const int root = integer_of(given_root, "root");
  const auto [to, from] = operands_of(in, data, output, in.group.rank() == root ? write : read);
  return Call{ANTIPHON_GROUP_METHOD(reduce), to, from, root, op_of(in, op)};
}

Call convert_reduce_scatter(const Arguments& in, handle output, handle input, handle counts,
                            handle op) {
  const auto method = ANTIPHON_GROUP_METHOD(reduce_scatter);
  if (input.is_none()) {
    return Call{method, blocks_of(in, output, counts, write, "output"), op_of(in, op)};
  }
  return Call{method, in.array(output, write, "output"),
              blocks_of(in, input, counts, read, "input"), op_of(in, op)};
}

Call convert_broadcast(const Arguments& in, handle data, handle given_root) {
  const int root = integer_of(given_root, "root");
  return Call{ANTIPHON_GROUP_METHOD(broadcast),
              in.array(data, in.group.rank() == root ? read : write, "data"), root};
}

Call convert_all_gather(const Arguments& in, handle output, handle input, handle counts) {
  const auto method = ANTIPHON_GROUP_METHOD(all_gather);
  const Blocks to = blocks_of(in, output, counts, write, "output");
  return input.is_none() ? Call{method, to} : Call{method, to, in.array(input, read, "input")};
}

Call convert_gather(const Arguments& in, handle output, handle input, handle counts,
                    handle given_root) {
  const int root = integer_of(given_root, "root");
  const Blocks to = root_blocks_of(in, output, counts, root, write, "output");
  return Call{ANTIPHON_GROUP_METHOD(gather), to, in.array(input, read, "input"), root};
}

Call convert_scatter(const Arguments& in, handle output, handle input, handle counts,
                     handle given_root) {
  const int root = integer_of(given_root, "root");
  return Call{ANTIPHON_GROUP_METHOD(scatter), in.array(output, write, "output"),
              root_blocks_of(in, input, counts, root, read, "input"), root};
}

Call convert_all_to_all(const Arguments& in, handle output, handle input, handle output_counts,
                        handle input_counts) {
  if (input.is_none() && !input_counts.is_none()) {
    reject("there are `input_counts`, but no `input`");
  }
  const Blocks to = blocks_of(in, output, output_counts, write, "output");
  return Call{ANTIPHON_GROUP_METHOD(all_to_all), to,
              input.is_none() ? to : blocks_of(in, input, input_counts, read, "input")};
}

Call convert_all_reduce_coalesced(const Arguments& in, handle data, handle op) {
  return Call{ANTIPHON_GROUP_METHOD(all_reduce_coalesced),
              BufferList(list_of(in, data, write, "data")), op_of(in, op)};
}

Call convert_reduce_coalesced(const Arguments& in, handle data, handle given_root, handle op) {
  const int root = integer_of(given_root, "root");
  const BufferList list = list_of(in, data, in.group.rank() == root ? write : read, "data");
  return Call{ANTIPHON_GROUP_METHOD(reduce_coalesced), list, root, op_of(in, op)};
}

Call convert_broadcast_coalesced(const Arguments& in, handle data, handle given_root) {
  const int root = integer_of(given_root, "root");
  const BufferList list = list_of(in, data, in.group.rank() == root ? read : write, "data");
  return Call{ANTIPHON_GROUP_METHOD(broadcast_coalesced), list, root};
}

Call convert_all_gather_coalesced(const Arguments& in, handle outputs, handle inputs) {
  return Call{ANTIPHON_GROUP_METHOD(all_gather_coalesced), list_of(in, outputs, write, "outputs"),
              list_of(in, inputs, read, "inputs")};
}

Call convert_reduce_scatter_coalesced(const Arguments& in, handle outputs, handle inputs,
                                      handle op) {
  return Call{ANTIPHON_GROUP_METHOD(reduce_scatter_coalesced),
              list_of(in, outputs, write, "outputs"), list_of(in, inputs, read, "inputs"),
              op_of(in, op)};
}

/// The number of `op`, and its factor as a Python number or None.
nb::tuple parts_of(const ReduceOp& op) {
  const auto to_number = []<class T>(const T& factor) -> nb::object {
    if constexpr (std::is_arithmetic_v<T>) {
      return nb::cast(factor);
    }
    return nb::none();
  };
  return nb::make_tuple(static_cast<int>(op.op()), std::visit(to_number, op.factor()));
}

nb::bytes box_op(std::uint8_t code, std::optional<double> factor) {
  const auto boxed = (factor ? ReduceOp::premul_sum(*factor) : ReduceOp(RedOpType{code})).box();
  return nb::bytes(boxed.data(), boxed.size());
}

}  // namespace

void bind_collectives(nb::module_& module, GroupClass& type) {
  define_reduction(type, "all_reduce", ANTIPHON_GROUP_METHOD(all_reduce));
  define_reduction(type, "scan", ANTIPHON_GROUP_METHOD(scan));
  define_reduction(type, "exclusive_scan", ANTIPHON_GROUP_METHOD(exclusive_scan));
  define_collective(type, "reduce", convert_reduce);
  define_collective(type, "reduce_scatter", convert_reduce_scatter);
  define_collective(type, "barrier",
                    [](const Arguments&) { return Call{ANTIPHON_GROUP_METHOD(barrier)}; });
  define_collective(type, "broadcast", convert_broadcast);
  define_collective(type, "all_gather", convert_all_gather);
  define_collective(type, "gather", convert_gather);
  define_collective(type, "scatter", convert_scatter);
  define_collective(type, "all_to_all", convert_all_to_all);
  define_collective(type, "all_reduce_coalesced", convert_all_reduce_coalesced);
  define_collective(type, "reduce_coalesced", convert_reduce_coalesced);
  define_collective(type, "broadcast_coalesced", convert_broadcast_coalesced);
  define_collective(type, "all_gather_coalesced", convert_all_gather_coalesced);
  define_collective(type, "reduce_scatter_coalesced", convert_reduce_scatter_coalesced);

  module.def("parse_op", [](std::string_view text) { return parts_of(ReduceOp::parse(text)); });
  module.def("box_op", box_op, nb::arg(), nb::arg().none());
  module.def("unbox_op", [](const nb::bytes& boxed) {
    return parts_of(ReduceOp::unbox({static_cast<const std::byte*>(boxed.data()), boxed.size()}));
  });
}

}  // namespace antiphon::python
