#pragma once

#include <antiphon/group.hpp>

#include <memory>
#include <string_view>

// Warnings about failures that a Python program has not looked at. All of it needs the GIL.

namespace antiphon::python {

/// The runtime of `group`, as its futures know it.
std::shared_ptr<detail::Host> host_of(const Group& group);

/// Says whether the runtime of `world` logs warnings. Until then, it does not.
void enable_warnings(const Group& world, bool is_enabled);

/// Whether `error` is worth a warning: cancellations and the normal end of a job are not.
bool deserves_warning(const Error& error);

/// Writes one line to stderr, in the form of the runtime's log.
void warn_of_unseen_failure(const detail::Host* runtime, std::string_view failure);

}  // namespace antiphon::python
