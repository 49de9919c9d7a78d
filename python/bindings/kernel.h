#pragma once

#include <pybind11/pybind11.h>

namespace moejit::python {

/// Users' own kernels: `Kernel`, what its methods return, and the language's names.
void bindKernels(pybind11::module_ &module);

} // namespace moejit::python
