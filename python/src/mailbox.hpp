#pragma once

#include <antiphon/detail/state.hpp>

#include "python/src/gil.hpp"

#include <functional>

namespace antiphon::python {

/// From any thread: has `call` run with the GIL, on the package's dispatcher. It must not block.
///
/// This is the only way from the library's threads to Python. None of them ever takes the GIL, so
/// none can be caught holding a lock when the interpreter exits.
void post(std::function<void()> call) noexcept;
/// Posts `call` once `state` is ready.
void post_after(detail::State& state, std::function<void()> call);

/// With the GIL: calls what the Python side has filed under `token`.
void call_back(std::uint64_t token, const nb::tuple& arguments);

}  // namespace antiphon::python
