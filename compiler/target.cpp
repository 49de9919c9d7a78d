#include "compiler/target.h"

#include "moejit/error.h"

#include <algorithm>
#include <fmt/ranges.h>
#include <vector>

namespace moejit::compiler {

const Target &targetNamed(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Target &target : kTargets) {
    if (name == target.name || name == fmt::format("sm_{}", target.capability))
      return target;
    names.push_back(target.name);
  }
  throw ArgumentError(
      fmt::format("the architecture must be one of {}, but is {}", fmt::join(names, ", "), name));
}

const Target &plainPathOf(std::string_view chip) { return *std::ranges::find(kTargets, chip, &Target::chip); }

const Target &fullPathOf(std::string_view chip) {
  return *std::ranges::find(kTargets.rbegin(), kTargets.rend(), chip, &Target::chip);
}

} // namespace moejit::compiler
