// What the module needs of torch. Nothing links against it, so any build of it will do.

#pragma once

#include "moejit/tensor.h"

#include <optional>
#include <pybind11/pybind11.h>

namespace moejit::python {

/// Throws ArgumentError with the name.
Tensor toTensor(pybind11::handle object, std::string_view name);

std::optional<DType> toDType(pybind11::handle object);

bool isTensor(pybind11::handle object);

pybind11::object emptyLike(pybind11::handle tensor);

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
