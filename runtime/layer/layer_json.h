// A layer as JSON, for every file and command that has to say which layer it means.

#pragma once

#include "runtime/layer/layer.h"
#include "runtime/support/json.h"

namespace moejit::runtime {

/// An object with a key for each field.
Json toJson(const Layer &layer);

/// The inverse of `toJson`. A key that is left out has its default, so a file outlives the adding of a field.
/// Throws ArgumentError for an unknown key or a value of the wrong kind. `checkLayer` says if the layer can
/// run.
Layer layerFromJson(const Json &object);

} // namespace moejit::runtime
