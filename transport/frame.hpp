#pragma once

#include "transport/link.hpp"
#include "transport/shm/heap.hpp"

namespace antiphon {}  // namespace antiphon
