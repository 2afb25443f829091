#include "python/src/results.hpp"

#include "python/src/dlpack.hpp"
#include "python/src/queue.hpp"

#include <bit>
#include <sstream>

namespace antiphon::python {

nb::object to_python(const Error& error) {
  const std::optional<CallOutcome> outcome = error.outcome();
  return call_python("antiphon._errors", "error_for", to_string(error.code()), error.operation(),
                     error.reason(), error.ranks(),
                     outcome ? std::optional(to_string(*outcome)) : std::nullopt);
}

nb::object to_python(const Group& group) {
  return call_python("antiphon._group", "Group", QueuedGroup(group, std::make_shared<Queue>(), {}));
}

nb::object to_python(const LostRank& lost) {
  return call_python("antiphon._group", "LostRank", lost.rank, lost.exited, lost.reason);
}

nb::object to_python(const Decision& decision) {
  return call_python("antiphon._group", "Decision", decision.ok, decision.should_regroup);
}

nb::object to_python(const RegroupResult& result) {
  return call_python("antiphon._group", "RegroupResult", to_python(result.group), result.left,
                     result.joined, result.former_ranks);
}

nb::object to_python(const Status& status) {
  return call_python("antiphon._messages", "Status", status.source, status.tag.value, status.count);
}

nb::object to_python(const Envelope& envelope) {
  return call_python("antiphon._messages", "Envelope", envelope.source, envelope.tag.value,
                     envelope.count, to_string(envelope.type), envelope.part_count);
}

nb::object to_python(Message received) {
  auto* const message = new Message(std::move(received));
  const nb::capsule owner = owner_of(message);
  nb::list arrays;
  for (const Buffer& part : message->parts()) {
    arrays.append(export_array(part, owner));
  }
  return call_python("antiphon._messages", "Message", message->source(), message->tag().value,
                     nb::tuple(arrays));
}

nb::object to_python(const StepSummary& summary) {
  return call_python("antiphon._reducer", "StepSummary", summary.ranks_with_data, summary.used,
                     summary.overflowed);
}

nb::object to_python(const Counters& counters) {
  return call_python("antiphon._runtime", "Counters", counters.operations_started,
                     counters.operations_succeeded, counters.operations_failed,
                     counters.frames_sent, counters.frames_received, counters.bytes_sent,
                     counters.bytes_received, counters.unmatched_messages, counters.unmatched_bytes,
                     counters.send_stalls, counters.ranks_lost, counters.nccl_operations,
                     counters.cuda_ipc_bytes);
}

nb::object to_python(const OperationRecord& record) {
  return call_python("antiphon._runtime", "OperationRecord", record.call, record.operation,
                     record.key, record.number,
                     std::chrono::duration<double>(record.duration).count(), record.pending,
                     to_python(record.error), (std::ostringstream() << record).str());
}

nb::object export_array(const Buffer& buffer, nb::handle owner) {
  const bool is_number = buffer.type().data_type() < DataType::byte;
  const std::size_t count = is_number ? buffer.count() : buffer.size_bytes();
  const Buffer flat(buffer.data(), count, is_number ? buffer.type() : DataType::u8, buffer.device(),
                    buffer.stream());
  return export_array(flat, owner, {&count, 1});
}

nb::object export_array(const Buffer& buffer, nb::handle owner,
                        std::span<const std::size_t> shape) {
  const DataType type = buffer.type().data_type();
  const nb::dlpack::dtype dtype{
      static_cast<std::uint8_t>(std::ranges::find(number_kinds, type, &NumberKind::type)->code),
      static_cast<std::uint8_t>(8 * size_of(type)), 1};
  const bool is_on_host = buffer.device() == Device();
  const auto view = [&]<class Framework>(Framework) -> nb::object {
    static std::max_align_t nothing;  // NumPy takes a null pointer for a request to allocate.
    return nb::ndarray<Framework>(buffer.data() != nullptr ? buffer.data() : &nothing, shape.size(),
                                  shape.data(), owner, nullptr, dtype,
                                  is_on_host ? nb::device::cpu::value : nb::device::cuda::value,
                                  buffer.device().index)
        .cast(nb::rv_policy::reference);
  };
  if (!is_on_host) {
    return call_python("antiphon._cuda_streams", "CudaArray", view(nb::array_api()),
                       buffer.device().index,
                       std::bit_cast<std::uintptr_t>(buffer.stream().handle));
  }
  return type != DataType::bf16 ? view(nb::numpy()) : view(nb::array_api());
}

}  // namespace antiphon::python
