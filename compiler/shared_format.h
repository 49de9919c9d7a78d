#pragma once

#include "dialect/tile.h"

#include <numeric>

namespace moejit::compiler {

/// Where the bytes of a shared tile lie.
///
/// A tile of 64 rows of 256 bytes is two slabs of 64 rows of 128 bytes, one after the other. In a slab, bits
/// 7 to 9 of an offset are XORed onto bits 4 to 6, so that a column of 16-byte chunks touches every bank.
///
/// All axes but the last count rows. A slab is 128, 64 or 32 bytes wide, the widest that divides a row: the
/// three patterns that TMA writes and the tensor cores read. Any other tile is plain row-major.
struct SharedFormat {
  explicit SharedFormat(mlir::Type type)
      : rows(tile::product(tile::shapeOf(type).drop_back())),
        rowBytes(tile::shapeOf(type).back() * tile::elementBytes(type)),
        swizzled(rows % 8 == 0 && rowBytes % 32 == 0),
        slabWidth(swizzled ? std::gcd(rowBytes, int64_t{128}) : rowBytes) {}

  int64_t bytes() const { return rows * rowBytes; }
  int64_t slabBytes() const { return rows * slabWidth; }
  int64_t slabs() const { return rowBytes / slabWidth; }
  /// The pattern repeats every 8 rows, and counts from address 0.
  int64_t alignment() const { return swizzled ? 8 * slabWidth : 128; }
  /// The bits of an offset that the XOR changes.
  int64_t swizzleMask() const { return swizzled ? slabWidth - 16 : 0; }

  int64_t rows, rowBytes;
  bool swizzled;
  int64_t slabWidth;
};

inline constexpr int64_t kSlotAlignment = 1024;

/// Each slot of a ring has two barriers.
inline constexpr int64_t kBarrierBytes = 8, kBarrierBytesPerSlot = 2 * kBarrierBytes;

inline int64_t alignUp(int64_t size, int64_t alignment) {
  return llvm::divideCeilSigned(size, alignment) * alignment;
}

/// The offset of each tile of a fetch in its slot, and last the bytes that they take together.
inline llvm::SmallVector<int64_t> slotOffsets(mlir::TypeRange tiles) {
  llvm::SmallVector<int64_t> offsets{0};
  for (const mlir::Type type : tiles) {
    const SharedFormat format(type);
    offsets.back() = alignUp(offsets.back(), format.alignment());
    offsets.push_back(offsets.back() + format.bytes());
  }
  return offsets;
}

/// What `allocate-shared` leaves on an op that owns shared memory: its offset in bytes.
inline constexpr llvm::StringLiteral kOffsetAttr = "tile.offset";
/// On a ring, the offset of its barriers: one "full" per slot, then one "empty" per slot.
inline constexpr llvm::StringLiteral kBarriersAttr = "tile.barriers";
/// On a role, the distance between its teams' buffers. On the kernel, `kBarriersAttr` locates `Control`.
inline constexpr llvm::StringLiteral kTeamStrideAttr = "tile.team_stride";

/// A role's bulk stores take turns at this many buffers. On the role, `kStoreStrideAttr` is their distance.
inline constexpr int64_t kStoreBuffers = 2;
inline constexpr llvm::StringLiteral kStoreStrideAttr = "tile.store_stride";

/// Offsets of a block's own synchronisation state.
struct Control {
  static constexpr int64_t kClusterReady = 0, kClusterDone = 8;
  static constexpr int64_t kTurns = 16;         ///< One barrier per team.
  static constexpr int64_t kRingPositions = 48; ///< Per ring, where the next team goes on: slot and phase.
  static constexpr int64_t kBytes = 80;
};

/// What `Control` goes on with in a kernel that uses tensor memory.
struct TensorControl {
  static constexpr int64_t kMostSlots = 8;
  static constexpr int64_t kProductPosition = Control::kBytes; ///< One more of `kRingPositions`.
  static constexpr int64_t kAddress = 88;                      ///< Of the block's tensor memory.
  static constexpr int64_t kOwnProducts = 96;                  ///< Two barriers per team.
  static constexpr int64_t kProductRing = 144;                 ///< Barriers, as a ring of operands has them.
  static constexpr int64_t kBytes = kProductRing + (kMostSlots * kBarrierBytesPerSlot);
};

/// Offsets of the queue through which a program's tickets reach its roles. It follows those, if needed.
struct TicketQueue {
  static constexpr int64_t kSlots = 8;
  static constexpr int64_t kSlotBytes = 24;
  static constexpr int64_t kFull = 0, kEmpty = 8, kItem = 16; ///< In a slot: two barriers and an i32.
  static constexpr int64_t kBytes = kSlots * kSlotBytes;
};

} // namespace moejit::compiler
