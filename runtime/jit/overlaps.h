#pragma once

#include "runtime/jit/arguments.h"

namespace moejit::runtime {

/// The parameters, as compiler/overlaps.h defines them, for the pairs of checked arguments that share an
/// element and of which the kernel writes one. Throws ArgumentError if a written tensor overlaps itself.
Parameters findOverlaps(const compiler::Signature &signature, Arguments arguments);

} // namespace moejit::runtime
