// What the module needs of torch. Nothing links against it, so any build of it will do.

#pragma once

#include "moejit/tensor.h"
#include "runtime/support/messages.h"

#include <optional>
#include <pybind11/pybind11.h>

namespace moejit::python {

/// The dtypes of torch that the C++ API takes as U8, in the arguments where bytes have that meaning.
enum class ByteFormat : std::uint8_t { None, E8M0, E2M1Pairs };

/// Of a tensor.
ByteFormat byteFormatOf(pybind11::handle object);

/// Throws ArgumentError with the name.
Tensor toTensor(pybind11::handle object, std::string_view name, ByteFormat allowed = ByteFormat::None);

inline std::optional<Tensor> toOptionalTensor(pybind11::handle object, std::string_view name,
                                              ByteFormat allowed = ByteFormat::None) {
  return object.is_none() ? std::nullopt : std::optional(toTensor(object, name, allowed));
}

template <typename Value>
Value castOrRefuse(pybind11::handle object, std::string_view name, std::string_view kind) try {
  return object.cast<Value>();
} catch (const pybind11::cast_error &) {
  runtime::refuse("{} must be {}, but is {}", name, kind, std::string(pybind11::repr(object)));
}

std::optional<DType> toDType(pybind11::handle object);
pybind11::object toTorch(DType dtype);

bool isTensor(pybind11::handle object);

/// A new tensor like the input, which has that dtype. A quantised one gets bf16.
pybind11::object resultFor(pybind11::handle input, DType dtype);

Stream currentStream(int device);

/// Memory from torch's allocator. After it is freed, only later work in the same stream can get it.
class Workspace {
public:
  Workspace(pybind11::handle like, int device, Stream stream, std::size_t bytes);
  Workspace(const Workspace &) = delete;
  Workspace &operator=(const Workspace &) = delete;
  ~Workspace();

  void *data() const { return PyLong_AsVoidPtr(address.ptr()); }

private:
  pybind11::object tensor, address;
  pybind11::handle free;
};

} // namespace moejit::python
