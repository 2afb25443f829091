#include "sparse.hpp"

#include <ATen/ops/_sparse_coo_tensor_unsafe.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <c10/core/InferenceMode.h>

#include <functional>
#include <numeric>

namespace antiphon::torch_backend {
namespace {

/// What each rank tells the others about its tensor.
struct Header {
  std::int64_t entries;
  std::size_t shape;  ///< A hash of the sizes and the number of sparse dimensions.
};

/// Concatenates all ranks' `own` along the first dimension, which has a row for each entry.
Future<Tensor> gather_rows(const Group& group, const Tensor& own,
                           const std::vector<Header>& headers) {
  std::vector<std::int64_t> sizes = own.sizes().vec();
  const std::int64_t width =
      std::accumulate(sizes.begin() + 1, sizes.end(), std::int64_t{1}, std::multiplies());
  std::vector<std::int64_t> counts;
  sizes.front() = 0;
  for (const Header& header : headers) {
    counts.push_back(header.entries * width);
    sizes.front() += header.entries;
  }
  const Tensor all = at::empty(sizes, own.options());
  return group.all_gather({buffer_of(all), counts}, buffer_of(own))
      .then([all = all, own]() mutable { return std::move(all); });
}

/// The coalesced tensor with the shape of `own`, the gathered `indices`, and `values`.
Tensor coalesced(const Tensor& own, const Tensor& indices, const Tensor& values) {
  return at::_sparse_coo_tensor_unsafe(indices.t(), values, own.sizes(), own.options()).coalesce();
}

Future<Tensor> sparse_sum(const Group& group, const Tensor& own, const std::vector<Header>& headers,
                          Future<Tensor> indices) {
  return when_all(std::move(indices), gather_rows(group, own._values().contiguous(), headers))
      .then([own](const std::tuple<Tensor, Tensor>& gathered) {
        return coalesced(own, std::get<0>(gathered), std::get<1>(gathered));
      });
}

/// A dense AVG over the union of the ranks' entries, which cannot overflow as their sum could.
Future<Tensor> sparse_average(const Group& group, const Tensor& own,
                              const std::vector<Header>& headers, Future<Tensor> indices) {
  const std::int64_t offset =
      std::transform_reduce(headers.begin(), headers.begin() + group.rank(), std::int64_t{0},
                            std::plus(), std::mem_fn(&Header::entries));
  return indices.then([group, own, offset](const Tensor& all_indices) {
    const c10::InferenceMode inference(own.is_inference());
    std::vector<std::int64_t> sizes = own._values().sizes().vec();
    sizes.front() = all_indices.size(0);
    const Tensor values = at::zeros(sizes, own._values().options());
    values.narrow(0, offset, own._nnz()).copy_(own._values());
    const Tensor padded = coalesced(own, all_indices, values);
    return group.all_reduce(buffer_of(padded._values()), ReduceOp::AVG)
        .then([padded = padded]() mutable { return std::move(padded); });
  });
}

}  // namespace

Future<void> all_reduce_sparse(const Group& group, const Tensor& tensor, RedOpType op) {
  if (tensor.layout() != c10::kSparse || (op != RedOpType::SUM && op != RedOpType::AVG)) {
    reject("a sparse all_reduce supports only SUM or AVG, and only the COO layout");
  }
  // On the host, since the later stages run on threads that do not know the caller's stream.
  const Tensor own = tensor.detach().coalesce().cpu();
  const Header header{own._nnz(),
                      std::hash<std::string>()(c10::str(own.sizes(), own.sparse_dim()))};
  return group.all_gather(std::vector(static_cast<std::size_t>(group.size()), header))
      .then([group, own, header, op](const std::vector<Header>& headers) {
        if (std::ranges::count(headers, header.shape, &Header::shape) != group.size()) {
          throw Error(
              ErrorCode::mismatch, "all_reduce",
              c10::str("the ranks' sparse tensors differ in shape; here it is ", own.sizes()));
        }
        auto indices = gather_rows(group, own._indices().t().contiguous(), headers);
        return op == RedOpType::AVG ? sparse_average(group, own, headers, std::move(indices))
                                    : sparse_sum(group, own, headers, std::move(indices));
      })
      .then([tensor](const Tensor& result) { assign(tensor, result); });
}

}  // namespace antiphon::torch_backend
