// What the decoders of `tcgen05` share.

#pragma once

#include "tests/simulator/descriptors.h"
#include "tests/simulator/statement.h"

namespace moejit::simulator {

/// A thread's queue, as it issues an instruction.
TensorQueue &queueOf(Warp &warp, int lane);

/// Reads shared memory for an instruction, which holds on to what it read until `end`.
Descriptor::ReadChunk operandReader(Warp &warp, const Thread &view, Event end);

/// Fails if several lanes run the step, since each would start the whole operation.
Step byOneThread(const std::function<void(Warp &, int lane)> &issue);

Step decodeTensorProduct(Statement &s);

} // namespace moejit::simulator
