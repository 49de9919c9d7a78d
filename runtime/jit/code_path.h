// Which code path a card runs. One that the project has tested only in its simulator must first pass a check
// on that very card, with this driver and this build.

#pragma once

#include "runtime/cuda/gpu.h"

#include <optional>

namespace moejit::runtime {

/// How the check of a card's full code path ended.
struct Verdict {
  std::string failure; ///< Empty if it passed.
};

/// None if no check is on record in the cache folder.
std::optional<Verdict> verdictOn(const Card &card);
/// Throws Error if it cannot.
void recordVerdict(const Card &card, const Verdict &verdict);

struct CodePath {
  Gpu gpu;                 ///< On that path.
  std::string explanation; ///< A sentence that says which path it is, and why.
  bool isFallback = false; ///< Whether the card would run a faster one after passing its check.
};

/// By the record and MOEJIT_ARCH. Throws ArgumentError if that asks for a path that the card may not run.
CodePath choosePath(const Card &card);

/// The path that this process chose for a device when it first asked, with a warning if that is a fallback.
/// The interpreter passes for an H100, so that it runs the configs that one would.
const CodePath &codePathOf(int device);
inline const Gpu &gpuOf(int device) { return codePathOf(device).gpu; }

} // namespace moejit::runtime
