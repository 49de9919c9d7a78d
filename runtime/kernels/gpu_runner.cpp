#include "runtime/kernels/gpu_runner.h"

#include "runtime/cuda/driver.h"
#include "runtime/cuda/gpu.h"
#include "runtime/support/tensors.h"

#include <bit>

namespace moejit::runtime {
namespace {

using compiler::Signature;

CUtensorMap encodeTensorMap(const Signature::TensorMap &map, const Tensor &tensor) {
  CUtensorMap encoded{};
  if (elementCount(tensor) == 0)
    return encoded;
  // The driver lists axes from the last to the first.
  std::array<cuuint64_t, Tensor::kMaxRank> extents{}, strides{};
  std::array<cuuint32_t, Tensor::kMaxRank> box{}, steps{};
  for (int i = 0; i < tensor.rank; ++i) {
    const int axis = tensor.rank - 1 - i;
    extents[i] = tensor.shape[axis];
    strides[i] = strideBytes(tensor, axis);
    box[i] = map.box[axis];
    steps[i] = 1;
  }
  constexpr std::array kTypes{CU_TENSOR_MAP_DATA_TYPE_UINT8, CU_TENSOR_MAP_DATA_TYPE_UINT16,
                              CU_TENSOR_MAP_DATA_TYPE_UINT32, CU_TENSOR_MAP_DATA_TYPE_UINT64};
  const auto swizzle =
      static_cast<CUtensorMapSwizzle>(std::bit_width(static_cast<unsigned>(map.swizzleBytes / 32)));
  check(driver().cuTensorMapEncodeTiled(
            &encoded, kTypes[std::countr_zero(static_cast<unsigned>(sizeOf(tensor.dtype)))], tensor.rank,
            tensor.data, extents.data(), &strides[1], box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describe a tensor to the copy engine");
  return encoded;
}

/// A launch's parameters, in the order that `Signature` gives.
class ParameterBlock {
public:
  void pack(const Signature &signature, Arguments arguments) {
    maps.clear();
    words.clear();
    for (const Signature::TensorMap &map : signature.tensorMaps)
      maps.push_back(encodeTensorMap(map, std::get<Tensor>(arguments[map.argument])));
    for (size_t i = 0; i < arguments.size(); ++i)
      std::visit([&](const auto &value) { add(signature.arguments[i], value); }, arguments[i]);
    pointers.clear();
    for (CUtensorMap &map : maps)
      pointers.push_back(&map);
    for (std::uint64_t &word : words)
      pointers.push_back(&word);
  }

  void **data() { return pointers.data(); }

private:
  template <typename Scalar>
  void add(const Signature::Argument & /*declared*/, Scalar value) {
    words.push_back(std::bit_cast<std::uint32_t>(value));
  }

  void add(const Signature::Argument &declared, const Tensor &tensor) {
    words.push_back(reinterpret_cast<std::uintptr_t>(tensor.data));
    for (int axis = 0; axis < tensor.rank; ++axis)
      if (declared.shape[axis] == Signature::kRunTimeExtent)
        words.push_back(tensor.shape[axis]);
    for (int axis = 0; axis + 1 < tensor.rank; ++axis)
      words.push_back(strideBytes(tensor, axis));
  }

  std::vector<CUtensorMap> maps;
  std::vector<std::uint64_t> words; ///< The driver reads only the low bytes of a narrower parameter.
  std::vector<void *> pointers;
};

/// Lets this thread load code while a stream is being captured into a graph.
class RelaxedCapture {
public:
  RelaxedCapture() { driver().cuThreadExchangeStreamCaptureMode(&mode); }
  RelaxedCapture(const RelaxedCapture &) = delete;
  RelaxedCapture &operator=(const RelaxedCapture &) = delete;
  ~RelaxedCapture() { driver().cuThreadExchangeStreamCaptureMode(&mode); }

private:
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
};

class GpuRunner final : public Runner {
public:
  GpuRunner(const Binary &binary, int device)
      : declared(binary.signature), resident(gpuOf(device).multiprocessors * declared.blocksPerSm) {
    const DeviceScope scope(device);
    const RelaxedCapture relaxed;
    const std::string action = "load " + binary.title;
    CUmodule loaded = nullptr;
    check(driver().cuModuleLoadData(&loaded, binary.cubin.data()), action);
    module.reset(loaded);
    check(driver().cuModuleGetFunction(&function, loaded, declared.name.c_str()), action);
    check(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                      declared.sharedBytes),
          action);
    if (declared.cluster > 1) {
      const CUlaunchConfig config = configure(1, nullptr);
      check(driver().cuOccupancyMaxActiveClusters(&resident, function, &config), action);
    }
  }

  const Signature &signature() const override { return declared; }
  int residentPrograms() const override { return resident; }

  void run(Arguments arguments, int programs, Stream stream) const override {
    thread_local ParameterBlock parameters;
    parameters.pack(declared, arguments);
    CUlaunchAttribute early{};
    early.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    early.value.programmaticStreamSerializationAllowed = 1;
    CUlaunchConfig config = configure(programs, stream);
    config.attrs = &early;
    config.numAttrs = declared.startsEarly ? 1 : 0;
    if (const CUresult result = driver().cuLaunchKernelEx(&config, function, parameters.data(), nullptr))
      check(result, "launch " + declared.name);
  }

private:
  CUlaunchConfig configure(int programs, Stream stream) const {
    CUlaunchConfig config{};
    config.gridDimX = programs * declared.cluster;
    config.blockDimX = declared.threads;
    config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1;
    config.sharedMemBytes = declared.sharedBytes;
    config.hStream = static_cast<CUstream>(stream);
    return config;
  }

  Signature declared;
  int resident;
  std::unique_ptr<CUmod_st, decltype(Driver::cuModuleUnload)> module{nullptr, driver().cuModuleUnload};
  CUfunction function = nullptr;
};

} // namespace

std::unique_ptr<Runner> loadOnGpu(const Binary &binary, int device) {
  return std::make_unique<GpuRunner>(binary, device);
}

} // namespace moejit::runtime
