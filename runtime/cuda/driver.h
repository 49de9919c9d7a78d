#pragma once

#include "runtime/support/library.h"

#include <cuda.h>
#include <memory>

struct CUgreenCtx_st;

namespace moejit::runtime {

/// Throws Error if there is no driver, or it is too old for the assembler's code.
Library openDriver();

/// Whether there is a driver that does not deny having a GPU. It may still be too old, or broken.
bool mayHaveGpu();

/// The part of the CUDA Driver API that moejit calls.
struct Driver {
  Library library = openDriver();

  MOEJIT_IMPORT(cuInit);
  MOEJIT_IMPORT(cuDriverGetVersion);
  MOEJIT_IMPORT(cuGetErrorString);
  MOEJIT_IMPORT(cuDeviceGetCount);
  MOEJIT_IMPORT(cuDeviceGet);
  MOEJIT_IMPORT(cuDeviceGetName);
  MOEJIT_IMPORT(cuDeviceGetUuid);
  MOEJIT_IMPORT(cuDeviceGetAttribute);
  MOEJIT_IMPORT(cuDevicePrimaryCtxRetain);
  MOEJIT_IMPORT(cuCtxGetCurrent);
  MOEJIT_IMPORT(cuCtxGetDevice);
  MOEJIT_IMPORT(cuCtxPushCurrent);
  MOEJIT_IMPORT(cuCtxPopCurrent);
  MOEJIT_IMPORT(cuThreadExchangeStreamCaptureMode);
  MOEJIT_IMPORT(cuModuleLoadData);
  MOEJIT_IMPORT(cuModuleUnload);
  MOEJIT_IMPORT(cuModuleGetFunction);
  MOEJIT_IMPORT(cuFuncSetAttribute);
  MOEJIT_IMPORT(cuOccupancyMaxActiveClusters);
  MOEJIT_IMPORT(cuTensorMapEncodeTiled);
  MOEJIT_IMPORT(cuLaunchKernelEx);
  MOEJIT_IMPORT(cuMemAlloc);
  MOEJIT_IMPORT(cuMemFree);
  MOEJIT_IMPORT(cuMemGetInfo);
  MOEJIT_IMPORT(cuMemcpy);
  MOEJIT_IMPORT(cuMemsetD8);
  MOEJIT_IMPORT(cuCtxSynchronize);
  MOEJIT_IMPORT(cuStreamCreate);
  MOEJIT_IMPORT(cuStreamDestroy);
  MOEJIT_IMPORT(cuStreamBeginCapture);
  MOEJIT_IMPORT(cuStreamEndCapture);
  MOEJIT_IMPORT(cuStreamIsCapturing);
  MOEJIT_IMPORT(cuStreamGetId);
  MOEJIT_IMPORT(cuGraphCreate);
  MOEJIT_IMPORT(cuGraphAddKernelNode);
  MOEJIT_IMPORT(cuGraphAddDependencies_v2);
  MOEJIT_IMPORT(cuGraphExecKernelNodeSetParams);
  MOEJIT_IMPORT(cuGraphInstantiateWithFlags);
  MOEJIT_IMPORT(cuGraphLaunch);
  MOEJIT_IMPORT(cuGraphDestroy);
  MOEJIT_IMPORT(cuGraphExecDestroy);
  MOEJIT_IMPORT(cuEventCreate);
  MOEJIT_IMPORT(cuEventDestroy);
  MOEJIT_IMPORT(cuEventRecord);
  MOEJIT_IMPORT(cuEventElapsedTime);

  /// Null before CUDA 12.4, which brought green contexts.
  using GetGreenContext = CUresult(CUstream, CUgreenCtx_st **);
  GetGreenContext *cuStreamGetGreenCtx = library.findIfPresent<GetGreenContext>("cuStreamGetGreenCtx");
};

/// Loads and initialises the driver on first use. Throws Error if there is none.
const Driver &driver();

/// Throws Error, saying that `action` failed and why, unless the result is success.
void check(CUresult result, std::string_view action);

template <typename Object>
using Owned = std::unique_ptr<Object, CUresult (*)(Object *)>;

/// What `create` leaves at the address that it is given.
template <typename Object, typename Create>
Owned<Object> make(CUresult (*destroy)(Object *), std::string_view action, Create create) {
  Object *object = nullptr;
  check(create(&object), action);
  return {object, destroy};
}

/// Lets this thread load code and make graphs while a stream is being captured.
class RelaxedCapture {
public:
  RelaxedCapture() { cuda.cuThreadExchangeStreamCaptureMode(&mode); }
  RelaxedCapture(const RelaxedCapture &) = delete;
  RelaxedCapture &operator=(const RelaxedCapture &) = delete;
  ~RelaxedCapture() { cuda.cuThreadExchangeStreamCaptureMode(&mode); }

private:
  const Driver &cuda = driver();
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
};

} // namespace moejit::runtime
