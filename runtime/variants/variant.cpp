#include "runtime/variants/variant.h"

#include "runtime/support/messages.h"
#include "runtime/variants/registry.h"

#include <algorithm>
#include <set>

namespace moejit::runtime {

const Variant &variantOf(std::string_view kernel) {
  for (const Variant *variant : variants())
    if (std::ranges::count(variant->kernels(), kernel) > 0)
      return *variant;
  refuse("no variant has a kernel named {}", kernel);
}

bool isShared(std::string_view tunable) {
  static const auto kShared = [] {
    std::set<std::string, std::less<>> shared;
    for (const Variant *variant : variants())
      std::ranges::move(variant->sharedTunables(), std::inserter(shared, shared.end()));
    return shared;
  }();
  return kShared.contains(tunable);
}

} // namespace moejit::runtime
