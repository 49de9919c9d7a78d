#pragma once

#include "runtime/jit/program.h"
#include "runtime/layer/layer.h"

namespace moejit::runtime {

struct SortOptions {
  std::int64_t blockM;        ///< Routes per tile.
  std::int64_t soleRouteMark; ///< What is added to a route that is its token's only one on this rank.
  bool followsInputLaunch;
  bool nextReadsIds = false; ///< Before it has waited for the sort.
  bool listsSlots = false;   ///< Whether it also gives the slot of each route.
};

/// templates/kernels/sort.cu.
std::shared_ptr<Program> sortProgram(const Layer &layer, const SortOptions &options);

/// How many blocks should sort this many routes.
std::int64_t sortBlocks(std::int64_t routes);

} // namespace moejit::runtime
