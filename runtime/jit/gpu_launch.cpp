#include "runtime/jit/gpu_launch.h"

#include "runtime/support/tensors.h"

#include <bit>
#include <utility>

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
  // Promotion reads aligned pieces of 256 bytes. Where rows start anywhere, those reach into what another
  // step or another block reads, and are often evicted before it does.
  const bool rowsAreAligned = tensor.rank == 1 || strides[1] % 128 == 0;
  const auto promotion =
      rowsAreAligned ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B : CU_TENSOR_MAP_L2_PROMOTION_NONE;
  check(driver().cuTensorMapEncodeTiled(
            &encoded, kTypes[std::countr_zero(static_cast<unsigned>(sizeOf(tensor.dtype)))], tensor.rank,
            tensor.data, extents.data(), &strides[1], box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle, promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describe a tensor to the copy engine");
  return encoded;
}

template <typename Scalar>
void append(std::vector<std::uint64_t> &words, const Signature::Argument & /*declared*/, Scalar value) {
  words.push_back(std::bit_cast<std::uint32_t>(value));
}

void append(std::vector<std::uint64_t> &words, const Signature::Argument &declared, const Tensor &tensor) {
  words.push_back(reinterpret_cast<std::uintptr_t>(tensor.data));
  for (int axis = 0; axis < tensor.rank; ++axis)
    if (declared.shape[axis] == Signature::kRunTimeExtent)
      words.push_back(tensor.shape[axis]);
  for (int axis = 0; axis + 1 < tensor.rank; ++axis)
    words.push_back(strideBytes(tensor, axis));
}

template <typename Launch>
void setShape(Launch &launch, const Signature &signature, unsigned blocks) {
  launch.gridDimX = blocks;
  launch.blockDimX = signature.threads;
  launch.gridDimY = launch.gridDimZ = launch.blockDimY = launch.blockDimZ = 1;
  launch.sharedMemBytes = signature.sharedBytes;
}

} // namespace

bool GpuLaunch::set(Arguments arguments, int programs) {
  thread_local std::vector<std::uint64_t> scratch;
  std::vector<std::uint64_t> &given = scratch;
  given.clear();
  for (size_t i = 0; i < arguments.size(); ++i)
    std::visit([&](const auto &value) { append(given, signature.arguments[i], value); }, arguments[i]);
  // A tensor map says nothing that its tensor's words do not.
  if (const unsigned wanted = programs * signature.cluster;
      std::exchange(blocks, wanted) == wanted && given == words)
    return false;
  words = given;
  maps.resize(signature.tensorMaps.size());
  pointers.resize(maps.size() + words.size());
  for (size_t i = 0; i < maps.size(); ++i) {
    const Signature::TensorMap &map = signature.tensorMaps[i];
    pointers[i] = &(maps[i] = encodeTensorMap(map, std::get<Tensor>(arguments[map.argument])));
  }
  for (size_t i = 0; i < words.size(); ++i)
    pointers[maps.size() + i] = &words[i];
  return true;
}

void GpuLaunch::start(Stream stream) {
  CUlaunchAttribute early{};
  early.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  early.value.programmaticStreamSerializationAllowed = 1;
  CUlaunchConfig config = launchConfig(signature, blocks, stream);
  config.attrs = &early;
  config.numAttrs = signature.startsEarly ? 1 : 0;
  if (const CUresult result = driver().cuLaunchKernelEx(&config, function, pointers.data(), nullptr))
    check(result, "launch " + signature.name);
}

CUDA_KERNEL_NODE_PARAMS GpuLaunch::node() {
  CUDA_KERNEL_NODE_PARAMS node{};
  node.func = function;
  setShape(node, signature, blocks);
  node.kernelParams = pointers.data();
  return node;
}

CUlaunchConfig launchConfig(const Signature &signature, unsigned blocks, Stream stream) {
  CUlaunchConfig config{};
  setShape(config, signature, blocks);
  config.hStream = static_cast<CUstream>(stream);
  return config;
}

} // namespace moejit::runtime
