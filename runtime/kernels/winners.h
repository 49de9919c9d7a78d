// The configs that tuning has chosen for users' kernels: one file of JSON each, in the cache's folder
// "tuned".

#pragma once

#include "moejit/parameters.h"
#include "runtime/support/json.h"

namespace moejit::runtime {

struct Winner {
  Parameters config;
  double microseconds = 0, defaultMicroseconds = 0;
};

/// A dtype becomes its name.
Json toJson(const Parameters &config);

/// `identity` holds all that the winner depends on, with the kernel's name as "kernel". A file that cannot be
/// used costs a warning.
std::optional<Winner> findWinner(const Json &identity, std::span<const Tunable> tunables);

/// A folder that cannot be written costs a warning.
void storeWinner(const Json &identity, const Winner &winner);

} // namespace moejit::runtime
