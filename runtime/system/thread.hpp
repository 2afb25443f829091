#pragma once

#include <functional>
#include <thread>

namespace antiphon {

/// Starts a named thread that blocks the host program's asynchronous signals.
std::thread start_thread(const char* name, std::function<void()> body);

}  // namespace antiphon
