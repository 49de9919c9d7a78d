#include "python/bindings/dlpack.h"

#include <algorithm>
#include <dlpack/dlpack.h>

namespace moejit::python {
namespace {

// Distributions ship a DLPack header from before the table and these types.
constexpr std::uint8_t kBoolCode = 6, kE4M3Code = 10;

/// In the order of `DType`.
constexpr std::array<std::uint8_t, 9> kCodes{kBoolCode, kDLInt,   kDLInt,    kDLInt, kDLFloat,
                                             kDLBfloat, kDLFloat, kE4M3Code, kDLUInt};

std::optional<DType> dtypeOf(DLDataType type) {
  for (size_t i = 0; i < kCodes.size(); ++i)
    if (const auto dtype = static_cast<DType>(i); type.code == kCodes[i] && type.bits == 8 * sizeOf(dtype))
      return dtype;
  return std::nullopt;
}

} // namespace

struct Exchange::Table {
  std::uint32_t major, minor;
  void *previous, *allocate, *toManaged, *fromManaged;
  int (*toView)(void *object, DLTensor *view);
};

Exchange::Exchange(pybind11::handle tensorType) {
  constexpr auto kName = "dlpack_exchange_api";
  const pybind11::object capsule =
      pybind11::getattr(tensorType, "__dlpack_c_exchange_api__", pybind11::none());
  if (PyCapsule_IsValid(capsule.ptr(), kName) != 0)
    if (const auto *found = static_cast<const Table *>(PyCapsule_GetPointer(capsule.ptr(), kName));
        found->major == 1 && found->toView)
      table = found;
}

std::optional<Tensor> Exchange::view(pybind11::handle tensor) const {
  DLTensor given{};
  if (!table || table->toView(tensor.ptr(), &given) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const std::optional<DType> dtype = dtypeOf(given.dtype);
  const bool onGpu = given.device.device_type == kDLCUDA;
  if (!dtype || given.ndim > Tensor::kMaxRank || (!onGpu && given.device.device_type != kDLCPU))
    return std::nullopt;
  Tensor view(static_cast<char *>(given.data) + given.byte_offset, *dtype, std::span(given.shape, given.ndim),
              onGpu ? given.device.device_id : kCpu);
  if (given.strides)
    std::copy_n(given.strides, given.ndim, view.strides.begin());
  return view;
}

} // namespace moejit::python
