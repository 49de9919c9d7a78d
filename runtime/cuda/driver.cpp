#include "runtime/cuda/driver.h"

#include "runtime/cuda/assembler.h"

namespace moejit::runtime {
namespace {

/// What drivers of every age have.
struct AnyDriver {
  Library library{{"libcuda.so.1"}, "this machine has no NVIDIA driver"};

  MOEJIT_IMPORT(cuInit);
  MOEJIT_IMPORT(cuDriverGetVersion);
};

void check(const Driver &cuda, CUresult result, std::string_view action) {
  if (result == CUDA_SUCCESS)
    return;
  const char *cause = nullptr;
  cuda.cuGetErrorString(result, &cause);
  throw Error(fmt::format("cannot {}: {} (CUDA error {})", action, cause ? cause : "unknown cause",
                          static_cast<int>(result)));
}

} // namespace

Library openDriver() {
  const AnyDriver cuda;
  if (int version = 0;
      cuda.cuDriverGetVersion(&version) == CUDA_SUCCESS && version / 1000 < assemblerVersion().first)
    throw Error(
        fmt::format("this moejit was built with CUDA {}, but the driver is for CUDA {}.{}; update the "
                    "driver, or build moejit with CUDAToolkit_ROOT set to an older CUDA",
                    assemblerVersion().first, version / 1000, version % 1000 / 10));
  return cuda.library;
}

bool mayHaveGpu() try {
  const CUresult started = AnyDriver().cuInit(0);
  return started != CUDA_ERROR_NO_DEVICE && started != CUDA_ERROR_STUB_LIBRARY;
} catch (const Error &) {
  return false;
}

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
