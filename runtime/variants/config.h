#pragma once

#include "compiler/template.h"
#include "runtime/layer/layer.h"

#include <memory>

namespace moejit::runtime {

/// A template that multiplies, with a value for each of its tunables.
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

/// The sets of templates that make a layer.
const std::vector<std::vector<std::string>> &variants();

/// The tunables that fix what kernels hand each other, and so must agree throughout a config.
inline constexpr std::array<std::string_view, 3> kSharedTunables{"SORTED", "BLOCK_M", "H_GROUP"};
bool isShared(std::string_view tunable);

/// The tunables that a template declares for a layer.
std::vector<compiler::Declarations::Tunable> tunablesOf(const Layer &layer, const std::string &name);

/// Columns of the input per scale, or 0 for all. A kernel that quantises for itself sees only `step` columns
/// at a time.
std::int64_t inputGroup(const Layer &layer, std::int64_t step = 0);

/// Columns of the intermediate per scale, or 0 for all, if a config has `chosen` for its H_GROUP.
std::int64_t intermediateGroup(const Layer &layer, std::int64_t chosen);

/// Whether a launch between the kernels quantises or arranges the intermediate.
inline bool preparesIntermediate(const Layer &layer, std::int64_t chosenGroup) {
  return layer.quantization != Quantization::None && chosenGroup == 0 &&
         (!layer.staticIntermediateScale || layer.marksNan());
}

/// templates/`name`.tile with the layer's activation.
std::shared_ptr<const compiler::Template> templateOf(const Layer &layer, const std::string &name);

Parameters parametersOf(const Layer &layer, const KernelConfig &kernel);

/// Why a layer cannot run with this. Empty if it can. Compiles nothing.
std::string whyInvalid(const Layer &layer, const KernelConfig &kernel);
std::string whyInvalid(const Layer &layer, const Config &config);

/// Such as "gate_up(BLOCK_M=16 ...) down(BLOCK_M=16 ...)".
std::string describe(const Config &config);

/// Reads what `describe` writes. Tunables that are left out get the value that an earlier kernel shares,
/// else their first choice. Throws ArgumentError.
Config parseConfig(const Layer &layer, std::string_view text);

} // namespace moejit::runtime
