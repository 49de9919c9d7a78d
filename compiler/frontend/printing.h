#pragma once

#include "compiler/frontend/builtins.h"

namespace moejit::compiler {

/// The builtin `print`. It prints now if it has only constants, and else leaves an op.
Object printLine(const Call &call);

} // namespace moejit::compiler
