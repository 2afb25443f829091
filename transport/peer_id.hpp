#pragma once

namespace antiphon {

/// Identifies a peer for the life of a runtime, and is never reused. The ranks that were launched
/// together have their world ranks as ids. Later peers get higher ids.
using PeerId = int;

}  // namespace antiphon
