#include "python/src/submit.hpp"

namespace antiphon::python {
namespace {

/// The exception that is being handled, as the failure of `operation`. One such as
/// KeyboardInterrupt is thrown on.
Error current_failure(const char* operation) {
  try {
    throw;
  } catch (const Error& error) {
    return {error.code(), operation, error.reason()};
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) {
      throw;
    }
    return {ErrorCode::invalid_argument, operation, describe(error.value())};
  } catch (const std::bad_alloc&) {
    return {ErrorCode::resource_exhausted, operation, "there is no memory to copy its arguments"};
  } catch (const std::exception& error) {
    return {ErrorCode::invalid_argument, operation, error.what()};
  }
}

Call failing_call(const Error& error, CallKind kind) {
  return [error, kind](const Group& group, const CallOptions& /*options*/) {
    if (kind == CallKind::collective) {
      static_cast<void>(group.refuse(error).result());
    }
    const auto state = std::make_shared<detail::ValueState<void>>(host_of(group));
    state->settle(std::make_exception_ptr(error));
    return detail::Access::make(state);
  };
}

}  // namespace

Pending submit(const QueuedGroup& group, const char* name, CallKind kind, nb::handle timeout,
               const std::function<Call(Arguments&)>& convert) {
  const auto request = std::make_shared<Request>();
  request->name = name;
  Arguments in{group, request->loans, {}};
  CallOptions options;
  Call call = outlasting_python([&] {
    try {
      options.timeout = timeout_of(timeout);
      return convert(in);
    } catch (const std::exception&) {
      const Error error = current_failure(name);
      request->loans.release();
      in.destinations.clear();
      return failing_call(error, kind);
    }
  });
  group.queue->submit(group, group.timeout,
                      {request, std::move(call), kind == CallKind::collective,
                       std::move(in.destinations), std::move(options)});
  return {request, group.queue, in.is_batch};
}

}  // namespace antiphon::python
