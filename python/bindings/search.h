#pragma once

#include <pybind11/pybind11.h>

namespace moejit::python {

/// Adds `search_grid`, which runs the tuner's search with a timer that is written in Python.
void bindSearch(pybind11::module_ &module);

} // namespace moejit::python
