#include "python/bindings/dlpack.h"

#include <algorithm>

namespace moejit::python {
namespace {

/// In the order of `DType`.
constexpr std::array<DLDataTypeCode, 9> kCodes{kDLBool,   kDLInt,   kDLInt,           kDLInt, kDLFloat,
                                               kDLBfloat, kDLFloat, kDLFloat8_e4m3fn, kDLUInt};

std::optional<DType> dtypeOf(DLDataType type) {
  for (size_t i = 0; i < kCodes.size(); ++i)
    if (const auto dtype = static_cast<DType>(i); type.code == kCodes[i] && type.bits == 8 * sizeOf(dtype))
      return dtype;
  return std::nullopt;
}

} // namespace

Exchange::Exchange(pybind11::handle tensorType) {
  constexpr auto kName = "dlpack_exchange_api";
  const pybind11::object capsule =
      pybind11::getattr(tensorType, "__dlpack_c_exchange_api__", pybind11::none());
  if (PyCapsule_IsValid(capsule.ptr(), kName) != 0)
    if (const auto *found =
            static_cast<const DLPackExchangeAPI *>(PyCapsule_GetPointer(capsule.ptr(), kName));
        found->header.version.major == DLPACK_MAJOR_VERSION && found->dltensor_from_py_object_no_sync)
      table = found;
}

std::optional<Tensor> Exchange::view(pybind11::handle tensor) const {
  DLTensor given{};
  if (!table || table->dltensor_from_py_object_no_sync(tensor.ptr(), &given) != 0) {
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
