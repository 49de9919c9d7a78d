#pragma once

#include "moejit/tensor.h"

#include <optional>
#include <pybind11/pybind11.h>

namespace moejit::python {

/// A view of a torch tensor. Nothing links against torch, so any build of it will do.
Tensor toTensor(pybind11::handle object, std::string_view name);

std::optional<DType> toDType(pybind11::handle object);

bool isTensor(pybind11::handle object);

} // namespace moejit::python
