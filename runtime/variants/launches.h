#pragma once

#include "runtime/jit/program.h"
#include "runtime/layer/operands.h"
#include "runtime/variants/config.h"

namespace moejit::runtime {

/// One kernel of a layer, and what it runs on.
struct Launch {
  std::shared_ptr<Program> program;
  /// The operand for each argument's name.
  std::map<std::string_view, Tensor Operands::*> bindings;
  /// The most items of work that a token count can make.
  std::function<std::int64_t(std::int64_t tokens)> items;
  /// Whether the blocks that fit the GPU share out the items. Otherwise each item gets a block.
  bool persistent = false;
};

std::shared_ptr<Program> programOf(const Layer &layer, const KernelConfig &kernel);

/// The kernels that run a layer with a config, in order. Compiles nothing.
std::vector<Launch> launchesOf(const Layer &layer, const Config &config);

} // namespace moejit::runtime
