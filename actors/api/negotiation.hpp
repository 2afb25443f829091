#pragma once

#include "actors/operations/operation.hpp"

// For collectives in which no rank knows all the counts. They run in two phases. In the first,
// ranks exchange counts, and so learn the sizes that the algorithm depends on. A rank that expected
// different counts refuses the second phase, which moves the data.

namespace antiphon {

/// For a gather or a scatter, whose operands have been set as far as this rank knows them.
[[gnu::noinline]] void negotiate_with_root(CollectiveOperation& collective);
/// The same for an all-to-all.
[[gnu::noinline]] void negotiate_pairwise(CollectiveOperation& collective);

}  // namespace antiphon
