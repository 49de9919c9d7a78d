#include "runtime/cuda/gpu.h"

#include "moejit/tensor.h"
#include "runtime/cuda/driver.h"
#include "runtime/support/messages.h"

#include <algorithm>
#include <bit>
#include <fmt/ranges.h>
#include <map>
#include <mutex>
#include <vector>

namespace moejit::runtime {
namespace {

struct Opened {
  Card card;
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
  const int capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                         attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  const auto *target = std::ranges::find(compiler::kTargets, capability, &compiler::Target::capability);
  if (target == compiler::kTargets.end()) {
    std::vector<std::string> known;
    known.reserve(compiler::kTargets.size());
    for (const compiler::Target &other : compiler::kTargets)
      if (!other.needsCheck())
        known.push_back(fmt::format("{}.{}", other.capability / 10, other.capability % 10));
    refuse("moejit needs a GPU of compute capability {}, but {} has {}.{}", fmt::join(known, ", "),
           name.data(), capability / 10, capability % 10);
  }

  CUuuid uuid{};
  check(cuda.cuDeviceGetUuid(&uuid, device), "query the GPU");
  Opened opened{
      {gpuNamed(name.data(), *target),
       fmt::format("{:02x}", fmt::join(std::bit_cast<std::array<std::uint8_t, sizeof uuid>>(uuid), ""))}};
  opened.card.gpu.target = &*target;
  opened.card.gpu.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  check(cuda.cuDriverGetVersion(&opened.card.driverVersion), "query the driver");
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

const Card &cardOf(int device) { return opened(device).card; }

int gpuCount() {
  int count = 0;
  if (mayHaveGpu())
    check(driver().cuDeviceGetCount(&count), "count the GPUs");
  return count;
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
