#pragma once

// The CAF definitions that the library shares with programs that include antiphon/caf.hpp.

#include <caf/config.hpp>
#include <caf/fwd.hpp>

#if CAF_MAJOR_VERSION > 0
#include <caf/type_id.hpp>
#endif

/// With CAF 1.x, the library takes 64 type IDs starting at this one. Set it with CMake.
#ifndef ANTIPHON_CAF_FIRST_TYPE_ID
#define ANTIPHON_CAF_FIRST_TYPE_ID 4000
#endif

namespace antiphon::detail {

inline constexpr int first_public_type_id = ANTIPHON_CAF_FIRST_TYPE_ID;
inline constexpr int first_private_type_id = first_public_type_id + 12;

#if CAF_MAJOR_VERSION == 0
using ActorContext = caf::execution_unit;
#else
using ActorContext = caf::scheduler;
#endif

}  // namespace antiphon::detail
