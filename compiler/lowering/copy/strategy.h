// The ways to copy: from global memory into a ring's slot, and from registers to global memory. Each is one
// file of this folder, and one entry of a list in strategy.cpp.

#pragma once

#include "compiler/lowering/emitter.h"
#include "compiler/signature.h"
#include "compiler/target.h"

namespace moejit::compiler {

class RoleLowering;

/// What the ways to fetch and the ways to store have in common.
class CopyStrategy {
public:
  virtual bool isAvailable(const Target &target) const = 0;

  /// The tensor map that a launch must pass for a window that is copied this way, if it needs one.
  virtual std::optional<Signature::TensorMap> tensorMapOf(tile::WindowOp /*window*/) const { return {}; }

  /// Runs at the end of every role, if the target has this way. No thread may exit with copies in flight.
  virtual void finishRole(RoleLowering & /*role*/) const {}

protected:
  /// Trivial, so that threads can go on compiling while the process exits.
  ~CopyStrategy() = default;
};

/// How a slot's "full" barrier learns that a copy has landed.
enum class Completion {
  /// One elected thread starts the copy, which writes through the async proxy. The barrier counts its bytes.
  ByteCount,
  /// Each thread of the producer starts copies of its own, and arrives once those have landed.
  ThreadCopies,
  /// Each thread of the producer stores its own part, and then arrives.
  ThreadStores,
};

/// A way for a producer to copy a window into a slot.
class FetchStrategy : public CopyStrategy {
public:
  /// Stands for this way in the IR.
  virtual llvm::StringRef name() const = 0;
  virtual bool accepts(tile::WindowOp window) const = 0;
  virtual Completion completion() const = 0;
  /// How many copy instructions one thread's code holds, in a producer of `threads` threads.
  virtual int64_t accessesOf(tile::WindowOp window, int64_t threads) const = 0;

  /// Starts the copy. The slot is free, and the caller arrives at its barrier `full` as `completion` says.
  virtual void fetch(RoleLowering &role, tile::WindowOp window, Offset to, Offset full) const = 0;

  /// Whether all threads of the producer take part.
  bool isByThreads() const { return completion() != Completion::ByteCount; }

protected:
  ~FetchStrategy() = default;
};

/// A way for the consumers to run `tile.store`.
class StoreStrategy : public CopyStrategy {
public:
  virtual bool accepts(tile::StoreOp op) const = 0;
  /// How many store instructions one thread's code holds.
  virtual int64_t accessesOf(tile::StoreOp op) const = 0;
  /// The shared memory that the tile passes through. Only stores share it, so it may be read after `store`
  /// has ended.
  virtual int64_t bufferBytes(tile::StoreOp /*op*/) const { return 0; }

  /// Barriers order only what has landed, so a store with `kBlockingAttr` leaves nothing in flight.
  virtual void store(RoleLowering &role, tile::StoreOp op) const = 0;
  /// Makes this thread's stores so far land, for an atomic to release them.
  virtual void complete(RoleLowering & /*role*/) const {}

protected:
  ~StoreStrategy() = default;
};

const FetchStrategy &multicastStrategy();
const FetchStrategy &tmaStrategy();
const FetchStrategy &cpAsyncStrategy();
const FetchStrategy &plainLoadStrategy();
const StoreStrategy &tmaStoreStrategy();
const StoreStrategy &bulkRowStrategy();
const StoreStrategy &plainStoreStrategy();
const StoreStrategy &atomicStoreStrategy();

/// The ways that a target has, the best first. The last accepts everything but a bulk store.
llvm::SmallVector<const FetchStrategy *> fetchStrategies(const Target &target);
llvm::SmallVector<const StoreStrategy *> storeStrategies(const Target &target);

/// What `choose-copies` leaves on each fetched window: the name of its `FetchStrategy`.
inline constexpr llvm::StringLiteral kCopyAttr = "tile.copy";

/// The way that a window's `kCopyAttr` names. Null if it names none that the target has.
const FetchStrategy *fetchStrategyOf(mlir::Value window);

/// Whether the target has a way to run an op, if that is a store or a prefetch.
bool hasWayToRun(mlir::Operation *op);

/// The best way that accepts a store. `choose-copies` has made sure that there is one.
const StoreStrategy &storeStrategyOf(tile::StoreOp op);

/// Whether all threads of its producer, rather than one, take part in filling any slot of a ring.
bool isGathered(tile::RingOp ring);

} // namespace moejit::compiler
