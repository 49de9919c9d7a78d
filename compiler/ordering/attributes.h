// What the IR says about the order of accesses to global memory.

#pragma once

#include "llvm/ADT/StringRef.h"

namespace moejit::compiler {

/// On a kernel, a list with `array<i32: first, second, same>` for each two arguments that share memory.
/// `same` is 1 if they are the same view.
inline constexpr llvm::StringLiteral kOverlapsAttr = "tile.overlaps";
/// On a store, the template's promise that no other store of the launch writes any of its elements.
inline constexpr llvm::StringLiteral kUniqueAttr = "tile.unique";

/// On a loop with tickets, that each team runs only its share of the items.
inline constexpr llvm::StringLiteral kDealtOutAttr = "tile.dealt_out";

/// What `order-accesses` leaves on an op that must wait for all threads of its team, or of all teams.
inline constexpr llvm::StringLiteral kAfterTeamAttr = "tile.after_team";
inline constexpr llvm::StringLiteral kAfterAllTeamsAttr = "tile.after_all_teams";
/// And on a bulk store that must have landed before its thread goes on. `place-waits` marks products
/// likewise.
inline constexpr llvm::StringLiteral kBlockingAttr = "tile.blocking";

} // namespace moejit::compiler
