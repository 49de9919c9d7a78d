// A libcuda for GPUs that are not there. Their memory is the host's, and their kernels do nothing.
//
// $FAKE_GPU is "CAPABILITY DRIVER NAME", such as "80 13000 NVIDIA A100", with a line for each GPU. A launch
// fails if its GPU could not take it, or if its kernel was loaded in a context that is not the current one.
// With a capability of 0, the driver does not start. With $FAKE_HANG, a copy after a launch never returns.
//
// Each GPU has one green context. As on a real one, a launch takes the SMs of its stream's context, but a
// graph takes those of the context that made it. `fakeLaunches` counts both kinds.

#include <array>
#include <atomic>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda.h>
#include <sstream>
#include <string>
#include <unistd.h>
#include <vector>

namespace {

struct Fake {
  int capability = 0, version = 0;
  std::string name;
  char green = 0; ///< Its address stands for the GPU's green context, and for that context's stream.
};

/// Never destroyed, since threads may call the driver while the process exits.
std::vector<Fake> &gpus = *new std::vector([] {
  const char *text = std::getenv("FAKE_GPU");
  std::istringstream words(text ? text : "");
  std::vector<Fake> listed;
  for (Fake gpu; std::getline(words >> gpu.capability >> gpu.version >> std::ws, gpu.name);)
    listed.push_back(gpu);
  return listed;
}());

/// A primary context, and every handle that is made in a context, is the address of its GPU.
thread_local std::vector<void *> contexts{nullptr};

int starts = 0;
std::array<std::atomic<int>, 2> launches; ///< On a whole GPU, and in a green context.

/// Null if the handle is of no GPU.
Fake *gpuOf(const void *handle) {
  for (Fake &gpu : gpus)
    if (handle == &gpu || handle == &gpu.green)
      return &gpu;
  return nullptr;
}

Fake *currentGpu() { return gpuOf(contexts.back()); }

/// Null if the stream is not a green context's.
char *greenContextOf(CUstream stream) {
  const void *owner = !stream || stream == CU_STREAM_LEGACY ? contexts.back() : stream;
  Fake *gpu = gpuOf(owner);
  return gpu && owner == &gpu->green ? &gpu->green : nullptr;
}

CUresult succeedsIf(bool condition) { return condition ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }

template <typename T>
CUresult give(T *target, T value) {
  *target = value;
  return CUDA_SUCCESS;
}

template <typename Handle>
CUresult makeInContext(Handle *made) {
  return contexts.back() ? give(made, reinterpret_cast<Handle>(currentGpu())) : CUDA_ERROR_INVALID_CONTEXT;
}

bool isCurrent(const void *handle) { return handle && handle == currentGpu(); }

bool canLaunch(CUfunction function, unsigned sharedBytes, bool startsEarly) {
  if (!isCurrent(function))
    return false;
  const int capability = currentGpu()->capability, major = capability / 10;
  return sharedBytes <= 1024 * (capability == 80            ? 163
                                : major == 9 || major == 10 ? 227
                                                            : 99) &&
         (!startsEarly || capability >= 90);
}

} // namespace

// NOLINTBEGIN(readability-identifier-naming, misc-unused-parameters)
CUresult cuInit(unsigned) {
  ++starts;
  return gpus.empty() ? CUDA_ERROR_NO_DEVICE : succeedsIf(gpus.front().capability > 0);
}

extern "C" int fakeStarts() { return starts; }
CUresult cuDriverGetVersion(int *version) {
  return give(version, gpus.empty() ? CUDA_VERSION : gpus.front().version);
}
CUresult cuDeviceGetCount(int *count) { return give(count, static_cast<int>(gpus.size())); }
CUresult cuGetErrorString(CUresult, const char **text) { return give(text, "refused by the fake driver"); }
CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  return ordinal >= 0 && ordinal < std::ssize(gpus) ? give(device, ordinal) : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
  return succeedsIf(std::snprintf(name, length, "%s", gpus[device].name.c_str()) >= 0);
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
  return give(uuid, CUuuid{{static_cast<char>(device)}});
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
  return give(value, which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR   ? gpus[device].capability / 10
                     : which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? gpus[device].capability % 10
                                                                             : 100);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  return give(context, reinterpret_cast<CUcontext>(&gpus[device]));
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  return give(context, reinterpret_cast<CUcontext>(contexts.back()));
}

CUresult cuCtxPushCurrent(CUcontext context) {
  contexts.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  if (!contexts.back())
    return CUDA_ERROR_INVALID_CONTEXT;
  cuCtxGetCurrent(context);
  contexts.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
  return contexts.back() ? give(device, static_cast<CUdevice>(currentGpu() - gpus.data()))
                         : CUDA_ERROR_INVALID_CONTEXT;
}

extern "C" void *fakeGreenContext(int device) { return &gpus[device].green; }
extern "C" int fakeLaunches(bool green) { return launches[green ? 1 : 0]; }

extern "C" CUresult cuStreamGetGreenCtx(CUstream stream, struct CUgreenCtx_st **context) {
  return give(context, reinterpret_cast<CUgreenCtx_st *>(greenContextOf(stream)));
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  // A cubin's ELF header has its architecture in the second byte of its flags.
  constexpr int kArchitectureByte = 49;
  return succeedsIf(makeInContext(module) == CUDA_SUCCESS &&
                    static_cast<const unsigned char *>(image)[kArchitectureByte] == currentGpu()->capability);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *) {
  return give(function, reinterpret_cast<CUfunction>(module));
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **, void **) {
  ++launches[greenContextOf(config->hStream) ? 1 : 0];
  return succeedsIf(canLaunch(function, config->sharedMemBytes, config->numAttrs > 0));
}

CUresult cuGraphAddKernelNode(CUgraphNode *, CUgraph, const CUgraphNode *, size_t,
                              const CUDA_KERNEL_NODE_PARAMS *node) {
  return succeedsIf(canLaunch(node->func, node->sharedMemBytes, false));
}

extern "C" CUresult cuGraphAddDependencies_v2(CUgraph, const CUgraphNode *, const CUgraphNode *,
                                              const CUgraphEdgeData *edge, size_t) {
  return succeedsIf(edge->type == CU_GRAPH_DEPENDENCY_TYPE_DEFAULT || currentGpu()->capability >= 90);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *runnable, CUgraph, unsigned long long) {
  return contexts.back() ? give(runnable, static_cast<CUgraphExec>(contexts.back()))
                         : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuGraphLaunch(CUgraphExec runnable, CUstream) {
  ++launches[static_cast<void *>(runnable) == gpuOf(runnable) ? 0 : 1];
  return succeedsIf(isCurrent(gpuOf(runnable)));
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent, CUevent) { return give(milliseconds, 1.0F); }

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  return contexts.back() ? give(address, std::bit_cast<CUdeviceptr>(std::calloc(bytes, 1)))
                         : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuMemFree(CUdeviceptr address) {
  std::free(std::bit_cast<void *>(address));
  return CUDA_SUCCESS;
}

CUresult cuMemcpy(CUdeviceptr target, CUdeviceptr source, size_t bytes) {
  while (launches[0] > 0 && std::getenv("FAKE_HANG"))
    pause();
  return succeedsIf(std::memcpy(std::bit_cast<void *>(target), std::bit_cast<void *>(source), bytes) !=
                    nullptr);
}
// NOLINTEND(readability-identifier-naming, misc-unused-parameters)

/// tests/driver/CMakeLists.txt gives this the name of every other function.
extern "C" CUresult succeed() { return CUDA_SUCCESS; }
