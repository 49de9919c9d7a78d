#pragma once

#include "compiler/lowering/instructions.h"
#include "compiler/shared_format.h"
#include "compiler/signature.h"

namespace moejit::compiler {

/// What all roles of a kernel share while it is lowered.
struct KernelState {
  /// A tensor's address, and by axis its extent and its stride in bytes.
  struct Global {
    mlir::Value pointer;
    Registers extents, strides;
  };

  tile::KernelOp kernel;
  Signature signature;
  bool watchdog = false;
  int64_t gatherRegisters = 0;
  llvm::DenseMap<mlir::Value, Global> globals;
  llvm::DenseMap<mlir::Value, mlir::Value> scalars;
  Registers tensorMaps;
  mlir::Value sharedBase;
  mlir::Value tensorBase; ///< The block's first column of tensor memory, if it has any.

  /// What each thread of a block is launched with, before roles hand registers to each other.
  int64_t registersAtEntry() const {
    constexpr int64_t kRegistersPerSm = 65536;
    return kRegistersPerSm / signature.blocksPerSm / signature.threads / 8 * 8;
  }

  /// The address that `allocate-shared` left in an attribute.
  Offset address(mlir::Operation *op, llvm::StringRef attribute) const {
    return {sharedBase, op->getAttrOfType<mlir::IntegerAttr>(attribute).getInt()};
  }

  /// Makes launches refuse a window's tensor unless `bytes` divides its address and strides.
  void requireAlignment(mlir::Value window, int64_t bytes) {
    int64_t &alignment = signature.arguments[tile::argumentOf(window).getArgNumber()].alignment;
    alignment = std::max(alignment, bytes);
  }

  /// The kernel's parameter that holds one of the signature's tensor maps.
  mlir::Value parameterOf(const Signature::TensorMap &map) const {
    return tensorMaps[llvm::find(signature.tensorMaps, map) - signature.tensorMaps.begin()];
  }
};

/// Sets up the barriers of the rings and of the block. One thread runs it.
void initBarriers(Instructions &emit, KernelState &state);
/// Its part for the queue of tickets, if the kernel has one.
void initTicketQueue(Instructions &emit, KernelState &state);

/// And for the products into tensor memory, if it has those.
void initProductBarriers(Instructions &emit, KernelState &state);

/// A block's tensor memory, if it has any. It is taken before the block's first barrier, and found after
/// that.
void allocateTensorMemory(Instructions &emit, KernelState &state, mlir::Value warp);
void findTensorMemory(Instructions &emit, KernelState &state);
/// All threads meet here.
void freeTensorMemory(Instructions &emit, KernelState &state, mlir::Value warp);

/// Where a shared tile, or part of one, lies.
struct SharedView {
  /// A row, or a byte of a row.
  struct Coordinate {
    Offset offset;
    uint64_t bits = 0; ///< Those that may be set in `offset.base`.
  };

  Offset start;
  SharedFormat format;
  tile::Shape rowSteps; ///< By axis; 0 for the last.
  Coordinate row, byte;
};

/// Turns a role's ops on tiles into one thread's ops on its own elements. It hands products, fetches and
/// stores to the strategies in mma/ and copy/, which build on its public members.
class RoleLowering {
public:
  using Value = mlir::Value;
  using Layout = tile::Layout;
  using Position = llvm::ArrayRef<int64_t>;
  using GlobalVisitor =
      llvm::function_ref<void(int64_t firstRegister, int64_t count, Value pointer, Value valid)>;

  /// `warp` counts from the start of the block, and is known to be uniform.
  RoleLowering(Instructions &emit, KernelState &state, tile::RoleOp role, Value threadInBlock, Value warp);

  mlir::LogicalResult run();

  // role.cpp: the thread's place and its registers.
  bool isConsumer() { return role.isConsumer(); }
  /// The registers of several values, one after the other.
  Registers gather(mlir::ValueRange sources);
  /// Whether this thread is the first of those that hold the same elements. Null if it is the only one.
  Value isFirstCopy(const Layout &layout);
  /// What this thread adds to its registers' positions along an axis.
  Value threadPosition(const Layout &layout, unsigned axis);
  /// The same for the first thread of its warp, and known to be uniform.
  Value warpPosition(const Layout &layout, unsigned axis);
  /// A barrier of this team, or of this producer.
  void syncRole();

  // global_memory.cpp
  /// Calls `visit` for each run of this thread's registers that one access can move.
  void visitGlobal(Value window, const Layout &layout, Value mask, GlobalVisitor visit);

  // shared_memory.cpp
  /// This team's copy of the shared memory that `allocate-shared` gave an op.
  Offset buffer(mlir::Operation *op);
  /// The one of this team's `kStoreBuffers` whose turn it is.
  Offset nextStoreBuffer(tile::StoreOp op);
  SharedView wholeView(Offset start, mlir::Type type);
  SharedView shifted(SharedView view, unsigned axis, int64_t elementBytes, SharedView::Coordinate by);
  /// The view shifted to this thread's first element.
  SharedView threadView(SharedView view, const Layout &layout, int64_t elementBytes);
  /// An offset from the tile's start, before the XOR. Its two parts never carry into each other inside the
  /// swizzle pattern.
  Offset unswizzled(const SharedView &view, int64_t row, int64_t byte);
  Offset addressOf(const SharedView &view, Position position, int64_t elementBytes);
  /// Writes this thread's elements of a tile in registers to shared memory, with no barrier.
  void writeShared(const SharedView &view, Value tile);

  // accumulators.cpp: the products that a team starts itself.
  /// Waits until its products have ended, but for the `pending` latest.
  void awaitOwnProducts(int64_t pending);
  /// The first column of the buffer for its next product's operands, once that is free.
  Value nextOperandBuffer();
  /// Runs `start` in one thread, after all that the team has done in tensor memory.
  void startOwnProduct(llvm::function_ref<void()> start);

  Instructions &emit;
  KernelState &state;
  int64_t threads;
  Value thread, warp, team;                   ///< The first two count from the start of the team.
  llvm::DenseMap<Value, Registers> registers; ///< A slot has one: the address of its "empty" barrier, or 0.
  llvm::DenseMap<Value, SharedView> views;

private:
  /// Where a role stands in a ring: two variables.
  struct Cursor {
    Value slot, phase;
  };

  // role.cpp: dispatch and control flow.
  mlir::LogicalResult lowerBlock(mlir::Block &block);
  mlir::LogicalResult lowerOp(mlir::Operation *op);
  mlir::LogicalResult lowerDot(tile::DotOp op);
  void lower(tile::DrainOp op);
  mlir::LogicalResult lowerLoop(mlir::scf::ForOp loop);
  mlir::LogicalResult lowerWhile(mlir::scf::ForOp loop);
  mlir::LogicalResult lowerBranch(mlir::scf::IfOp branch);
  mlir::LogicalResult lowerBodies(mlir::Operation *from, mlir::Operation *to);
  void scatter(mlir::ValueRange targets, mlir::ValueRange flat);
  Value scalar(Value value) { return registers.at(value)[0]; }

  // dependent_launch.cpp
  void beginLaunch();
  void endLaunch();
  void lower(tile::AwaitOp op);
  void handOver();

  // tickets.cpp
  mlir::LogicalResult lowerTicketLoop(mlir::scf::ForOp loop, tile::TicketsOp tickets);
  void takeTicket(tile::TicketsOp tickets, Value count, Offset slot, Value phase);
  Value nextItem(tile::TicketsOp tickets, Value count, Value round);

  // registers.cpp
  mlir::LogicalResult lowerElementwise(mlir::Operation *op);
  Registers lowerInPairs(mlir::Operation *op);
  Value floorDivide(Value a, Value b);
  void lower(tile::IotaOp op);
  void lower(tile::SplitBitsOp op);
  void lowerRearrangement(mlir::Operation *op);

  // collectives.cpp
  void lower(tile::ReduceOp op);
  void lower(tile::ClusterSumOp op);
  void lower(tile::AtomicOp op);
  Value combine(tile::Combiner combiner, Value a, Value b);
  void reduceAcrossWarps(tile::ReduceOp op, Registers &partial);

  // cumulative_sums.cpp
  void lower(tile::CumSumOp op);

  // debugging.cpp
  mlir::LogicalResult lowerPrint(tile::PrintOp op);
  void lower(tile::AssertOp op);

  // global_memory.cpp
  void lower(tile::LoadOp op);

  // shared_memory.cpp
  bool stageMatrices(const SharedView &view, const Layout &layout, const Registers &elements);
  void lower(tile::StageOp op);
  void lower(tile::ReadOp op);
  void lower(tile::ViewOp op);
  void lowerSharedReshape(tile::ReshapeOp op);

  // accumulators.cpp
  Value teamColumns();
  Offset ownBarrier(Value product);
  void lower(tile::ReserveOp op);
  void lower(tile::CommitOp op);
  void lower(tile::CollectOp op);

  // rings.cpp
  struct Slot {
    Offset start, full, empty;
    Value phase;
  };
  /// The cursor's slot and phase. The cursor moves on.
  Cursor advance(const Cursor &cursor, int64_t slots);
  Slot nextSlot(Value ring);
  void awaitFreeSlot(tile::RingOp ring, const Slot &slot);
  void awaitLastCommits();
  void lower(tile::FillOp op);
  void lower(tile::AcquireOp op);
  void lower(tile::ReleaseOp op);
  void lower(tile::TakeTurnOp op);
  void lower(tile::PassTurnOp op);

  tile::RoleOp role;
  int64_t barriers = 0; ///< How often `syncRole` has been emitted.
  Value turnPhase, clusterPhase, handedOver, storeCount, ownProducts;
  llvm::MapVector<Value, Cursor> cursors; ///< By ring. The ring of products has the null value.
};

} // namespace moejit::compiler
