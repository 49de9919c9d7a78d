#include "runtime/cuda/driver.h"

namespace moejit::runtime {
namespace {

void check(const Driver &cuda, CUresult result, std::string_view action) {
  if (result == CUDA_SUCCESS)
    return;
  const char *cause = nullptr;
  cuda.cuGetErrorString(result, &cause);
  throw Error(fmt::format("cannot {}: {} (CUDA error {})", action, cause ? cause : "unknown cause",
                          static_cast<int>(result)));
}

} // namespace

const Driver &driver() {
  static const Driver kDriver = [] {
    const Driver cuda;
    check(cuda, cuda.cuInit(0), "start the CUDA driver");
    return cuda;
  }();
  return kDriver;
}

void check(CUresult result, std::string_view action) { check(driver(), result, action); }

} // namespace moejit::runtime
