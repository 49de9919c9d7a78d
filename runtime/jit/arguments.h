#pragma once

#include "compiler/signature.h"
#include "moejit/parameters.h"

namespace moejit::runtime {

using Arguments = std::span<const KernelArgument>;

/// Throws ArgumentError, naming the argument, unless a kernel can run on these on `device`.
void checkArguments(const compiler::Signature &signature, Arguments arguments, int device);

} // namespace moejit::runtime
