#include "data_parallel.hpp"

#include <algorithm>
#include <numeric>

namespace fashion_mnist {

using antiphon::GradientReducer;
using antiphon::Group;
using antiphon::ReduceOp;

std::vector<std::size_t> indices_of(const Dataset& data) {
  std::vector<std::size_t> indices(data.size());
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

std::span<const std::size_t> share_of(std::span<const std::size_t> all, const Group& group) {
  const auto edge = [&](int rank) {
    return all.size() * static_cast<std::size_t>(rank) / static_cast<std::size_t>(group.size());
  };
  return all.first(edge(group.rank() + 1)).subspan(edge(group.rank()));
}

GradientReducer reducer_for(Network& network, const std::string& hook, const Group& group) {
  const Network::Tensors tensors = Network::tensors_of(network.parameters());
  std::vector<antiphon::Parameter> parameters;
  parameters.reserve(tensors.size());
  for (const auto& [name, rows, columns] : Network::shapes) {
    parameters.push_back({name, tensors[parameters.size()], {rows, columns}});
  }
  const std::size_t output_layer_bytes = tensors[2].size_bytes() + tensors[3].size_bytes();
  return GradientReducer::create(group, parameters,
                                 {.hook = hook, .first_bucket_bytes = output_layer_bytes})
      .get();
}

Network::Tensors gradients_in(const GradientReducer& reducer) {
  Network::Tensors gradient;
  for (std::size_t index = 0; index < gradient.size(); ++index) {
    gradient[index] = reducer.gradient<float>(index);
  }
  return gradient;
}

double accuracy_on(const Dataset& data, const Network& network, const Group& group) {
  const std::vector<std::size_t> all = indices_of(data);
  const int correct =
      group.all_reduce(network.count_correct(data.batch(share_of(all, group)))).get();
  return 100.0 * correct / static_cast<double>(data.size());
}

bool weights_are_identical(Network& network, const Group& group) {
  const std::span own = network.parameters();
  const auto first = group.broadcast(std::vector(own.begin(), own.end()), /*root=*/0).get();
  const bool same = std::ranges::equal(std::as_bytes(own), std::as_bytes(std::span(first)));
  return group.all_reduce(bool{same}, ReduceOp::BAND).get();
}

}  // namespace fashion_mnist
