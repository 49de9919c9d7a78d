// A libcuda for a GPU that is not there. Its memory is the host's, and its kernels do nothing.
//
// $FAKE_GPU is "CAPABILITY DRIVER NAME", such as "80 13000 NVIDIA A100". Launches that such a GPU could not
// take fail.

#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda.h>
#include <sstream>
#include <string>

namespace {

struct Fake {
  Fake() {
    const char *text = std::getenv("FAKE_GPU");
    std::istringstream words(text ? text : "");
    std::getline(words >> capability >> version >> std::ws, name);
  }

  int capability = 0, version = 0;
  std::string name;
};
const Fake kGpu;

CUresult succeedsIf(bool condition) { return condition ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }

bool fits(unsigned sharedBytes) {
  const int major = kGpu.capability / 10;
  return sharedBytes <= 1024 * (kGpu.capability == 80 ? 163 : major == 9 || major == 10 ? 227 : 99);
}

template <typename T>
CUresult give(T *target, T value) {
  *target = value;
  return CUDA_SUCCESS;
}

} // namespace

// NOLINTBEGIN(readability-identifier-naming, misc-unused-parameters)
CUresult cuDriverGetVersion(int *version) { return give(version, kGpu.version); }
CUresult cuDeviceGetCount(int *count) { return give(count, 1); }
CUresult cuGetErrorString(CUresult, const char **text) { return give(text, "refused by the fake driver"); }
CUresult cuDeviceGetName(char *name, int length, CUdevice) {
  return succeedsIf(std::snprintf(name, length, "%s", kGpu.name.c_str()) >= 0);
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice) {
  return give(value, which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR   ? kGpu.capability / 10
                     : which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? kGpu.capability % 10
                                                                             : 100);
}

CUresult cuModuleLoadData(CUmodule *, const void *image) {
  // A cubin's ELF header has its architecture in the second byte of its flags.
  constexpr int kArchitectureByte = 49;
  return succeedsIf(static_cast<const unsigned char *>(image)[kArchitectureByte] == kGpu.capability);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction, void **, void **) {
  return succeedsIf(fits(config->sharedMemBytes) && (config->numAttrs == 0 || kGpu.capability >= 90));
}

CUresult cuGraphAddKernelNode(CUgraphNode *, CUgraph, const CUgraphNode *, size_t,
                              const CUDA_KERNEL_NODE_PARAMS *node) {
  return succeedsIf(fits(node->sharedMemBytes));
}

extern "C" CUresult cuGraphAddDependencies_v2(CUgraph, const CUgraphNode *, const CUgraphNode *,
                                              const CUgraphEdgeData *edge, size_t) {
  return succeedsIf(edge->type == CU_GRAPH_DEPENDENCY_TYPE_DEFAULT || kGpu.capability >= 90);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  return give(address, std::bit_cast<CUdeviceptr>(std::calloc(bytes, 1)));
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
