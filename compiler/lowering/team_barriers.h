#pragma once

#include "dialect/tile.h"

namespace moejit::compiler {

/// Needs layouts. Whether an op makes all threads of its team meet at a barrier. An atomic stands between
/// two.
///
/// `order-accesses` adds no barrier where such an op already parts two accesses. The lowering asks too, and
/// fails if it has given such an op none.
bool hasTeamBarrier(mlir::Operation *op);

} // namespace moejit::compiler
