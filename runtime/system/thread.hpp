#pragma once

#include <functional>
#include <thread>

namespace antiphon {

/// Starts a library thread: one with a name, and to which none of the host's signals is delivered.
std::thread start_thread(const char* name, std::function<void()> body);

}  // namespace antiphon
