// Python's `start:stop:step`.

#pragma once

#include "compiler/frontend/builder.h"

namespace moejit::compiler {

std::vector<Object> sliceOfTuple(const std::vector<Object> &items, const Object &slice);

/// Turns each slice among the indices of a tensor or a tile into a span.
void replaceSlices(Builder &ir, mlir::Value source, llvm::MutableArrayRef<Object> indices);

} // namespace moejit::compiler
