// What the examples need of CUDA.

#pragma once

#include "moejit/kernel.h"

#include <bit>
#include <cuda.h>
#include <dlfcn.h>
#include <vector>

/// Calls the CUDA driver, which is opened on first use so that this program also starts without one.
template <typename Function, typename... Arguments>
void callDriver(const std::string &name, Arguments... arguments) {
  static void *const kDriver = dlopen("libcuda.so.1", RTLD_NOW);
  auto *function = kDriver ? reinterpret_cast<Function *>(dlsym(kDriver, name.c_str())) : nullptr;
  if (!function)
    throw std::runtime_error("cannot find " + name + "; is a CUDA driver installed?");
  if (const CUresult result = function(arguments...); result != CUDA_SUCCESS)
    throw std::runtime_error(name + " failed with CUDA error " + std::to_string(result));
}

/// Where the kernels run, with memory that both they and the host can use.
class Device {
public:
  explicit Device(int ordinal) : ordinal(ordinal) {
    if (!isGpu())
      return;
    CUdevice device = 0;
    CUcontext context = nullptr;
    callDriver<decltype(cuInit)>("cuInit", 0);
    callDriver<decltype(cuDeviceGet)>("cuDeviceGet", &device, ordinal);
    callDriver<decltype(cuDevicePrimaryCtxRetain)>("cuDevicePrimaryCtxRetain", &context, device);
    callDriver<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent", context);
  }

  bool isGpu() const { return ordinal != moejit::kCpu; }

  /// The memory lasts at least as long as this object.
  template <typename T>
  std::span<T> allocate(std::size_t count) {
    if (!isGpu())
      return {reinterpret_cast<T *>(hostMemory.emplace_back(count * sizeof(T)).data()), count};
    CUdeviceptr address = 0;
    callDriver<decltype(cuMemAllocManaged)>("cuMemAllocManaged", &address, count * sizeof(T),
                                            CU_MEM_ATTACH_GLOBAL);
    return {std::bit_cast<T *>(address), count};
  }

  /// Launches a kernel and waits for it.
  void run(const moejit::Kernel &kernel, const std::vector<moejit::KernelArgument> &arguments) const {
    kernel.launch(arguments);
    if (isGpu())
      callDriver<CUresult()>("cuCtxSynchronize");
  }

  const int ordinal;

private:
  std::vector<std::vector<std::byte>> hostMemory;
};

/// A bf16 is the upper half of a float.
using Bf16 = std::uint16_t;
inline Bf16 truncateToBf16(float value) { return std::bit_cast<std::uint32_t>(value) >> 16; }
inline double widen(Bf16 value) { return std::bit_cast<float>(std::uint32_t{value} << 16); }
