#pragma once

#include "runtime/jit/program.h"
#include "runtime/layer/layer.h"

namespace moejit::runtime {

/// templates/sort.cu.
std::shared_ptr<Program> sortProgram(const Layer &layer, std::int64_t blockM);

/// How many blocks should sort this many routes.
std::int64_t sortBlocks(std::int64_t routes);

} // namespace moejit::runtime
