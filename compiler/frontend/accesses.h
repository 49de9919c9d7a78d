// The builtins that read and write tensors from registers.

#pragma once

#include "compiler/frontend/builtins.h"

namespace moejit::compiler {

Object load(const Call &call);
Object store(const Call &call);
Object atomic(const Call &call);

/// The window of one element of a tensor of i32.
mlir::Value counterArgument(const Call &call, const Object &counter);

/// By the end of a name such as "max" or "atomic_max".
tile::Combiner combinerOf(std::string_view name);

} // namespace moejit::compiler
