#pragma once

#include "dialect/tile.h"

namespace moejit::tile {

/// The part of a kernel's verifier that compares its roles with each other. Needs each role verified.
mlir::LogicalResult verifyRoles(KernelOp kernel);

} // namespace moejit::tile
