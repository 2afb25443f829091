#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

namespace test::emulator {

/// A violation of a rule of CUDA or NCCL, after which real hardware might hang or give garbage.
struct Violation : std::logic_error {
  using std::logic_error::logic_error;
};

/// Ends the process unless `is_kept`, so that no library code can swallow the violation.
void require(bool is_kept, const char* violation);

/// For tests of the emulator itself. Runs `body` and returns the violations of all threads, which
/// meanwhile throw instead of ending the process.
std::vector<std::string> violations_in(const std::function<void()>& body);

}  // namespace test::emulator
