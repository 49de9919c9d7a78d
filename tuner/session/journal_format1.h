// The migration of journals from format 1, which every release must read. Only their first line differs.

#pragma once

#include "runtime/layer/layer.h"
#include "runtime/support/json.h"

namespace moejit::tuner {

/// The layer of a `run` in format 1, which gives it as the templates' parameters of that time, such as
/// "E=8 H=4096 ...". Those are the same for layers that run the same kernels, so this may be any of them.
/// Throws ArgumentError or Json::exception.
runtime::Layer layerFromJournalFormat1(const runtime::Json &run);

/// What wrote format 1, as `Tuned::versions` gives it.
inline constexpr std::string_view kVersionsOfFormat1 = "moejit 0.1.0";

/// Whether a `run` in format 1 is known to have the layer, the GPU and the routing of one in the present
/// format.
bool isSameRunInFormat1(const runtime::Json &earlier, const runtime::Json &run);

} // namespace moejit::tuner
