#pragma once

#include "runtime/tables/store.h"

namespace moejit::runtime {

/// Sets some entries of a table and its sidecar, and keeps all others. Throws ArgumentError, and changes
/// nothing, if either file exists and cannot be parsed.
void updateTable(const fs::path &path, const Layer &layer, const std::map<std::int64_t, Tuned> &entries);

} // namespace moejit::runtime
