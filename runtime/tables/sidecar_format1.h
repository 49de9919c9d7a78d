// The migration of sidecars from format 1, which every release must read.

#pragma once

#include "runtime/layer/layer.h"
#include "runtime/support/files.h"
#include "runtime/support/json.h"

namespace moejit::runtime {

/// The layer that one of the `models` of a sidecar in format 1 means. That format leaves some fields to the
/// name of its table. What it records nowhere, such as biases, has no bearing on which entries a layer gets,
/// and takes its usual value. Throws ArgumentError or Json::exception.
Layer layerFromSidecarFormat1(const Json &model, const fs::path &table);

} // namespace moejit::runtime
