// This compiles only if a program can include the public headers beside CUDA's.

#include <antiphon/antiphon.hpp>
#include <antiphon/cuda.hpp>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

static_assert(std::same_as<antiphon::CudaStream, cudaStream_t>);
static_assert(requires(__half* half, const __nv_bfloat16* bfloat, cudaStream_t stream) {
  { antiphon::cuda_buffer(half, 1, stream) } -> std::same_as<antiphon::Buffer>;
  { antiphon::cuda_buffer(bfloat, 1) } -> std::same_as<antiphon::ConstBuffer>;
});
