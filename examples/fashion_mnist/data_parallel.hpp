// What the examples of data-parallel training share.
#pragma once

#include <antiphon/antiphon.hpp>

#include "dataset.hpp"
#include "network.hpp"

#include <cstddef>
#include <span>
#include <string>
#include <vector>

namespace fashion_mnist {

[[nodiscard]] std::vector<std::size_t> indices_of(const Dataset& data);
/// This rank's part of `all`.
[[nodiscard]] std::span<const std::size_t> share_of(std::span<const std::size_t> all,
                                                    const antiphon::Group& group);
/// The network's gradients, which live in the reducer's buckets.
[[nodiscard]] Network::Tensors gradients_in(const antiphon::GradientReducer& reducer);

// These are collectives.

[[nodiscard]] antiphon::GradientReducer reducer_for(Network& network, const std::string& hook,
                                                    const antiphon::Group& group);
/// In percent.
[[nodiscard]] double accuracy_on(const Dataset& data, const Network& network,
                                 const antiphon::Group& group);
[[nodiscard]] bool weights_are_identical(Network& network, const antiphon::Group& group);

}  // namespace fashion_mnist
