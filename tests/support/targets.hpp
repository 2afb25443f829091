#pragma once

#include <boost/test/unit_test.hpp>
#include <hwy/targets.h>

#include <cstdint>

namespace test {

/// Calls `body` once for each instruction set that this processor has, with the kernels restricted
/// to that set.
template <class Body>
void on_each_target(Body body) {
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    BOOST_TEST_CONTEXT(hwy::TargetName(target)) { body(); }
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace test
