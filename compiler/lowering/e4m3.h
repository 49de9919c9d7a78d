// e4m3 by integer arithmetic, for GPUs that have no instructions for it.

#pragma once

#include "compiler/lowering/emitter.h"

namespace moejit::compiler {

/// An f32 as the bits of the nearest e4m3, ties to even. Saturates.
mlir::Value narrowToE4m3(Emitter &emit, mlir::Value value);

/// The four e4m3 of a word as two words of f16: bytes 0 and 2, and bytes 1 and 3.
std::array<mlir::Value, 2> widenE4m3(Emitter &emit, mlir::Value word);

} // namespace moejit::compiler
