#pragma once

#include "tuner/session/tuning.h"

namespace moejit::tuner {

/// Saves the cost model's choices to the table, but for the token counts that something better serves.
std::vector<Result> estimate(const Tuning &tuning);

} // namespace moejit::tuner
