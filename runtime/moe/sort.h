#pragma once

#include "runtime/kernels/program.h"
#include "runtime/moe/layer.h"

namespace moejit::runtime {

/// templates/sort.cu. `followsOwnLaunch` says that the launch before it is the same call's.
std::shared_ptr<Program> sortProgram(const Layer &layer, std::int64_t blockM, bool followsOwnLaunch);

/// How many blocks should sort this many routes.
std::int64_t sortBlocks(std::int64_t routes);

} // namespace moejit::runtime
