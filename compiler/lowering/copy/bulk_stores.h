#pragma once

#include "compiler/lowering/copy/strategy.h"
#include "compiler/shared_format.h"

namespace moejit::compiler {

/// What the ways to store in bulk share. The threads write the tile to one of `kStoreBuffers` buffers, and go
/// on while it is copied from there.
class BulkStores : public StoreStrategy {
public:
  bool isAvailable(const Target &target) const override { return target.tma; }
  int64_t bufferBytes(tile::StoreOp op) const override;
  void store(RoleLowering &role, tile::StoreOp op) const override;
  void complete(RoleLowering &role) const override;
  void finishRole(RoleLowering &role) const override;

protected:
  ~BulkStores() = default;

  /// How the tile lies in its buffer.
  virtual SharedFormat formatOf(tile::StoreOp op) const = 0;
  /// Starts this thread's copies from the buffer.
  virtual void startCopies(RoleLowering &role, tile::StoreOp op, Offset from) const = 0;

private:
  bool isUsedBy(RoleLowering &role) const;
};

} // namespace moejit::compiler
