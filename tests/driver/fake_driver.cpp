// A libcuda for GPUs that are not there. Their memory is the host's, and their kernels do nothing.
//
// $FAKE_GPU is "CAPABILITY DRIVER NAME", such as "80 13000 NVIDIA A100", with a line for each GPU. A launch
// fails if its GPU could not take it, or if its kernel was loaded in a context that is not the current one.
// With a capability of 0, the driver does not start.

#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda.h>
#include <sstream>
#include <string>
#include <vector>

namespace {

struct Fake {
  int capability = 0, version = 0;
  std::string name;
};

std::vector<Fake> gpus = [] {
  const char *text = std::getenv("FAKE_GPU");
  std::istringstream words(text ? text : "");
  std::vector<Fake> listed;
  for (Fake gpu; std::getline(words >> gpu.capability >> gpu.version >> std::ws, gpu.name);)
    listed.push_back(gpu);
  return listed;
}();

/// A context, and every handle that is made in it, is the address of its GPU.
thread_local std::vector<Fake *> contexts{nullptr};

int starts = 0;

CUresult succeedsIf(bool condition) { return condition ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }

template <typename T>
CUresult give(T *target, T value) {
  *target = value;
  return CUDA_SUCCESS;
}

template <typename Handle>
CUresult makeInContext(Handle *made) {
  return contexts.back() ? give(made, reinterpret_cast<Handle>(contexts.back())) : CUDA_ERROR_INVALID_CONTEXT;
}

bool isCurrent(const void *handle) { return handle && handle == contexts.back(); }

bool canLaunch(CUfunction function, unsigned sharedBytes, bool startsEarly) {
  if (!isCurrent(function))
    return false;
  const int capability = contexts.back()->capability, major = capability / 10;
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
  contexts.push_back(reinterpret_cast<Fake *>(context));
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  const CUresult result = makeInContext(context);
  if (result == CUDA_SUCCESS)
    contexts.pop_back();
  return result;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  // A cubin's ELF header has its architecture in the second byte of its flags.
  constexpr int kArchitectureByte = 49;
  return succeedsIf(makeInContext(module) == CUDA_SUCCESS &&
                    static_cast<const unsigned char *>(image)[kArchitectureByte] ==
                        contexts.back()->capability);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *) {
  return give(function, reinterpret_cast<CUfunction>(module));
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **, void **) {
  return succeedsIf(canLaunch(function, config->sharedMemBytes, config->numAttrs > 0));
}

CUresult cuGraphAddKernelNode(CUgraphNode *, CUgraph, const CUgraphNode *, size_t,
                              const CUDA_KERNEL_NODE_PARAMS *node) {
  return succeedsIf(canLaunch(node->func, node->sharedMemBytes, false));
}

extern "C" CUresult cuGraphAddDependencies_v2(CUgraph, const CUgraphNode *, const CUgraphNode *,
                                              const CUgraphEdgeData *edge, size_t) {
  return succeedsIf(edge->type == CU_GRAPH_DEPENDENCY_TYPE_DEFAULT || contexts.back()->capability >= 90);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *runnable, CUgraph, unsigned long long) {
  return makeInContext(runnable);
}

CUresult cuGraphLaunch(CUgraphExec runnable, CUstream) { return succeedsIf(isCurrent(runnable)); }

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
  return succeedsIf(std::memcpy(std::bit_cast<void *>(target), std::bit_cast<void *>(source), bytes) !=
                    nullptr);
}
// NOLINTEND(readability-identifier-naming, misc-unused-parameters)

/// tests/driver/CMakeLists.txt gives this the name of every other function.
extern "C" CUresult succeed() { return CUDA_SUCCESS; }
