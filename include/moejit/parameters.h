#pragma once

#include "moejit/tensor.h"

#include <map>
#include <string>
#include <variant>
#include <vector>

namespace moejit {

/// A value that is fixed when a template is compiled.
using Constant = std::variant<bool, std::int64_t, double, std::string, DType>;

/// Values for a template's `parameter` and `tunable` declarations, by name.
using Parameters = std::map<std::string, Constant, std::less<>>;

/// A template's `tunable` declaration. The first choice is the default.
struct Tunable {
  std::string name;
  std::vector<Constant> choices;
};

/// What a kernel takes at launch.
using KernelArgument = std::variant<Tensor, std::int32_t, float>;

} // namespace moejit
