#pragma once

#include <pybind11/pybind11.h>

namespace moejit::python {

/// Adds the rules of layers that Python needs without a call: the table of formats, the limits, and sharding.
void bindLayerRules(pybind11::module_ &module);

} // namespace moejit::python
