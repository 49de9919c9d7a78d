// The one list of a call's tensors.

#pragma once

#include "moejit/moe.h"

#include <variant>

namespace moejit::runtime {

/// A tensor among `MoeArguments`.
struct CallTensor {
  using Required = Tensor MoeArguments::*;
  using Optional = std::optional<Tensor> MoeArguments::*;

  std::string_view name; ///< As Python and the messages spell it.
  std::variant<Required, Optional> member;

  constexpr bool isOptional() const { return std::holds_alternative<Optional>(member); }

  /// Null if the call leaves it out.
  const Tensor *in(const MoeArguments &arguments) const {
    if (!isOptional())
      return &(arguments.*std::get<Required>(member));
    const std::optional<Tensor> &tensor = arguments.*std::get<Optional>(member);
    return tensor ? &*tensor : nullptr;
  }

  void set(MoeArguments &arguments, const Tensor &tensor) const {
    std::visit([&](auto pointer) { arguments.*pointer = tensor; }, member);
  }
};

inline constexpr auto kCallTensors = std::to_array<CallTensor>({
    {"hidden_states", &MoeArguments::hiddenStates},
    {"w1", &MoeArguments::w1},
    {"w2", &MoeArguments::w2},
    {"topk_weights", &MoeArguments::topkWeights},
    {"topk_ids", &MoeArguments::topkIds},
    {"out", &MoeArguments::out},
    {"expert_map", &MoeArguments::expertMap},
    {"w1_bias", &MoeArguments::w1Bias},
    {"w2_bias", &MoeArguments::w2Bias},
    {"w1_scale", &MoeArguments::w1Scale},
    {"w2_scale", &MoeArguments::w2Scale},
    {"w1_global_scale", &MoeArguments::w1GlobalScale},
    {"w2_global_scale", &MoeArguments::w2GlobalScale},
    {"w1_zp", &MoeArguments::w1Zp},
    {"w2_zp", &MoeArguments::w2Zp},
    {"a1_scale", &MoeArguments::a1Scale},
    {"a2_scale", &MoeArguments::a2Scale},
    {"a1q_scale", &MoeArguments::a1qScale},
});

/// Calls `visit(name, tensor)` for each tensor that a call has.
template <typename Visit>
void forEachTensor(const MoeArguments &arguments, Visit visit) {
  for (const CallTensor &entry : kCallTensors)
    if (const Tensor *tensor = entry.in(arguments))
      visit(entry.name, *tensor);
}

} // namespace moejit::runtime
