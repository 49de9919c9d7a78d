#pragma once

#include "moejit/tensor.h"

#include <optional>
#include <pybind11/pybind11.h>

namespace moejit::python {

/// A view of a torch tensor. It is read through its Python methods, so that any build of torch will do.
Tensor toTensor(pybind11::handle object, std::string_view name);

std::optional<DType> toDType(pybind11::handle object);

bool isTensor(pybind11::handle object);

} // namespace moejit::python
