#pragma once

#include "runtime/jit/program.h"
#include "runtime/layer/operands.h"
#include "runtime/variants/config.h"
#include "runtime/variants/sort.h"

namespace moejit::runtime {

/// The operand for each argument of a kernel. A record's field goes by the last two parts of its name, such
/// as "routing.ids".
using Bindings = std::map<std::string_view, Tensor Operands::*>;

/// For the names that most kernels give their arguments.
Bindings usualBindings();

/// One kernel of a layer, and what it runs on.
struct Launch {
  std::shared_ptr<Program> program;
  Bindings bindings;
  /// The most items of work that a token count can make.
  std::function<std::int64_t(std::int64_t tokens)> items;
  /// Whether the blocks that fit the GPU share out the items. Otherwise each item gets a block.
  bool persistent = false;

  /// Throws Error if the bindings lack the argument.
  Tensor Operands::*operandFor(std::string_view argument) const;
};

std::shared_ptr<Program> programOf(const Layer &layer, const KernelConfig &kernel);

// The helper launches, which have no tunables.

/// Quantises or arranges the input for the tensor cores.
Launch inputLaunch(const Layer &layer);
/// Does the same for the intermediate.
Launch intermediateLaunch(const Layer &layer, bool followsSort);
Launch sortLaunch(const Layer &layer, const SortOptions &options);
Launch combineLaunch(const Layer &layer, bool skipsSoleRoutes, bool resultsInSlots);

} // namespace moejit::runtime
