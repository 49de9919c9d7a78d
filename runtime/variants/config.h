#pragma once

#include "compiler/template.h"
#include "runtime/layer/layer.h"

#include <memory>

namespace moejit::runtime {

/// A file in templates/kernels, with a value for each of its tunables.
struct KernelConfig {
  std::string name;
  Parameters tunables;

  auto operator<=>(const KernelConfig &) const = default;

  /// A tunable's value, with True as 1. `absent` if the template has no such tunable.
  std::int64_t operator()(std::string_view tunable, std::int64_t absent = 0) const;
};

/// A tunable's choice, with True as 1.
std::int64_t integerOf(const Constant &choice);

/// How to run a layer: the kernels of one variant, in order. The other launches follow from them.
using Config = std::vector<KernelConfig>;

/// templates/kernels/`name`.tile with the layer's activation.
std::shared_ptr<const compiler::Template> templateOf(const Layer &layer, const std::string &name);

Parameters parametersOf(const Layer &layer, const KernelConfig &kernel);

/// What the kernel's template declares, exports or objects to. Tunables that are left out take their first
/// choice.
compiler::Declarations declarationsOf(const Layer &layer, const KernelConfig &kernel);

/// The tunables that a template declares for a layer.
std::vector<Tunable> tunablesOf(const Layer &layer, const std::string &name);

/// Why a layer cannot run with this. Empty if it can. Compiles nothing.
std::string whyInvalid(const Layer &layer, const KernelConfig &kernel);
std::string whyInvalid(const Layer &layer, const Config &config);

/// Such as "gate_up(BLOCK_M=16 ...) down(BLOCK_M=16 ...)".
std::string describe(const Config &config);

/// Reads what `describe` writes, and no more than is written. Throws ArgumentError.
Config parsePartialConfig(std::string_view text);

/// The same for a layer. Tunables that are left out get the value that an earlier kernel shares,
/// else their first choice. Throws ArgumentError.
Config parseConfig(const Layer &layer, std::string_view text);

} // namespace moejit::runtime
