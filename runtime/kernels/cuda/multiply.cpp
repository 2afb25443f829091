#include <antiphon/error.hpp>

#include "runtime/kernels/cuda/platform.hpp"
#include "runtime/system/shared_library.hpp"

#include <cublas_v2.h>
#include <fmt/format.h>

#include <map>

namespace antiphon {
namespace {

/// cuBLAS, loaded on first use, because it takes hundreds of megabytes and only PowerSGD needs it.
class Cublas {
 public:
  Cublas() {
    const SharedLibrary library("cuBLAS, which PowerSGD needs on a GPU,",
                                fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR).c_str());
    library.bind(create_, "cublasCreate_v2");
    library.bind(set_stream_, "cublasSetStream_v2");
    library.bind(multiply_, "cublasSgemm_v2_64");
    library.bind(explain_, "cublasGetStatusString");
  }

  void multiply(Gpu& gpu, Stream stream, const MatrixProduct& product) {
    const Gpu::RelaxedCaptureMode relaxed;  // cuBLAS allocates memory.
    const Gpu::Current current(gpu);
    const std::scoped_lock lock(mutex_);  // A handle has one stream at a time.
    cublasHandle_t& handle = handles_[&gpu];
    if (handle == nullptr) {
      check(create_(&handle), "cublasCreate");
    }
    check(set_stream_(handle, native(stream)), "cublasSetStream");
    const auto a_rows = static_cast<std::int64_t>(product.a_rows);
    const auto a_columns = static_cast<std::int64_t>(product.a_columns);
    const std::int64_t c_rows = product.transposes_a ? a_columns : a_rows;
    const std::int64_t b_rows = product.transposes_a ? a_rows : a_columns;
    const float one = 1;
    const float zero = 0;
    check(multiply_(handle, product.transposes_a ? CUBLAS_OP_T : CUBLAS_OP_N, CUBLAS_OP_N, c_rows,
                    static_cast<std::int64_t>(product.b_columns), b_rows, &one, product.a, a_rows,
                    product.b, b_rows, &zero, product.c, c_rows),
          "cublasSgemm");
  }

 private:
  void check(cublasStatus_t status, const char* call) const {
    if (status != CUBLAS_STATUS_SUCCESS) {
      throw Error(
          status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorCode::resource_exhausted : ErrorCode::system,
          "", fmt::format("{} failed: {}", call, explain_(status)));
    }
  }

  decltype(&cublasCreate_v2) create_ = nullptr;
  decltype(&cublasSetStream_v2) set_stream_ = nullptr;
  decltype(&cublasSgemm_v2_64) multiply_ = nullptr;
  decltype(&cublasGetStatusString) explain_ = nullptr;

  std::mutex mutex_;
  std::map<Gpu*, cublasHandle_t> handles_;
};

}  // namespace

void multiply_on(Gpu& gpu, Stream stream, const MatrixProduct& product) {
  static auto& cublas = *new Cublas();  // Never destroyed, like the GPUs.
  cublas.multiply(gpu, stream, product);
}

}  // namespace antiphon
