#include "runtime/cuda/gpu.h"

#include "moejit/tensor.h"
#include "runtime/cuda/assembler.h"
#include "runtime/cuda/driver.h"
#include "runtime/support/messages.h"

#include <map>
#include <mutex>

namespace moejit::runtime {
namespace {

struct Opened {
  Gpu gpu;
  CUcontext context = nullptr;
};

Opened open(int ordinal) {
  const Driver &cuda = driver();
  CUdevice device = 0;
  check(cuda.cuDeviceGet(&device, ordinal), fmt::format("open GPU {}", ordinal));
  auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(cuda.cuDeviceGetAttribute(&value, which, device), "query the GPU");
    return value;
  };
  std::array<char, 256> name{};
  check(cuda.cuDeviceGetName(name.data(), name.size(), device), "query the GPU");
  if (const int major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR); major != 9)
    refuse("moejit needs a Hopper GPU (compute capability 9.0), but {} has {}.{}", name.data(), major,
           attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
  int version = 0;
  check(cuda.cuDriverGetVersion(&version), "query the driver");
  if (version / 1000 < assemblerVersion().first)
    throw Error(
        fmt::format("this moejit was built with CUDA {}, but the driver is for CUDA {}.{}; update the "
                    "driver, or build moejit with CUDAToolkit_ROOT set to an older CUDA",
                    assemblerVersion().first, version / 1000, version % 1000 / 10));

  Opened opened{gpuNamed(name.data())};
  opened.gpu.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  check(cuda.cuDevicePrimaryCtxRetain(&opened.context, device), "create a CUDA context");
  return opened;
}

const Opened &opened(int device) {
  static std::mutex mutex;
  static auto &devices = *new std::map<int, Opened>; // Kernels may be unloaded after static objects are gone.
  const std::scoped_lock lock(mutex);
  const auto found = devices.find(device);
  return found != devices.end() ? found->second : devices.emplace(device, open(device)).first->second;
}

} // namespace

Gpu gpuNamed(std::string_view name) {
  struct Model {
    std::string_view word;
    int multiprocessors;
    double terabytes, teraflops;
  };
  // The H200's and the last line are measured. The others scale them by NVIDIA's data sheets.
  constexpr std::array<Model, 5> kModels{{
      {"H200", 132, 4.40, 800},
      {"H20", 78, 3.70, 140},
      {"NVL", 132, 3.65, 670},
      {"PCIe", 114, 1.90, 600},
      {"", 132, 3.17, 800},
  }};
  const Model &model = *std::ranges::find_if(
      kModels, [&](const Model &row) { return name.find(row.word) != std::string::npos; });
  return {std::string(name), model.multiprocessors, model.terabytes * 1e6, model.teraflops * 1e6};
}

const Gpu &gpuOf(int device) {
  static const Gpu kInterpreter = gpuNamed("NVIDIA H100 80GB HBM3");
  return device == kCpu ? kInterpreter : opened(device).gpu;
}

int gpuCount() try {
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "count the GPUs");
  return count;
} catch (const Error &) {
  return 0;
}

DeviceScope::DeviceScope(int device) {
  if (device == kCpu)
    return;
  CUcontext wanted = opened(device).context, current = nullptr;
  check(driver().cuCtxGetCurrent(&current), "query the CUDA context");
  if (current != wanted) {
    check(driver().cuCtxPushCurrent(wanted), "switch the CUDA context");
    pushed = true;
  }
}

DeviceScope::~DeviceScope() {
  if (CUcontext popped = nullptr; pushed)
    driver().cuCtxPopCurrent(&popped);
}

} // namespace moejit::runtime
