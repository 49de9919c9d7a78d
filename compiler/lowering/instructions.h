#pragma once

#include "compiler/lowering/emitter.h"
#include "compiler/target.h"

namespace moejit::compiler {

/// "{$first, ...}": operands of inline PTX as a vector.
std::string operandList(size_t first, size_t count);

/// The GPU's own instructions: an NVVM op where that dialect has a fitting one, else inline PTX. Those that
/// only one way to multiply or to copy uses are in that way's file.
///
/// A null predicate is true. What only orders asynchronous work is left out on a target that has none.
class Instructions : public Emitter {
public:
  /// Inserts before `op`.
  Instructions(mlir::Operation *op, const Target &target) : Emitter(op->getLoc(), op), target(target) {}

  const Target &target;

  // Threads and blocks.
  Value threadIndex(int64_t threads);
  Value programId(bool clustered);
  Value programCount(bool clustered);
  Value clusterRank();
  /// Lane 0's value. The assembler then knows it to be the same in the whole warp.
  Value uniform(Value value);
  Value shuffleXor(Value value, int64_t lanes);
  /// Combines an i32 of all lanes.
  Value reduceInWarp(tile::Combiner combiner, Value value);
  /// True in one lane of a converged warp.
  Value elect();
  /// Runs `body` in one lane of the first `warp`. It is the same lane each time.
  void inOneThread(Value warp, llvm::function_ref<void()> body);
  void syncWarp();
  void sync(Value barrier, int64_t threads);
  void syncCluster();
  void setRegisterLimit(int64_t registers, bool raise);
  void awaitPreviousLaunch();
  void orderWithOtherLaunches(Value predicate = {});
  void allowNextLaunch();

  // Barriers in shared memory.
  void initBarrier(Offset barrier, int64_t arrivals);
  void publishBarriers();
  void arrive(Offset barrier, Value predicate);
  void arriveExpecting(Offset barrier, int64_t bytes);
  void arriveAtPeer(Offset barrier, Value rank);
  /// Publishes no write to that block, which spares a fence. `bytes` are those that the barrier is to expect.
  void signalPeer(Offset barrier, Value rank, Value predicate, int64_t bytes = 0);
  /// Arrives once this thread's `cp.async` copies so far have landed, and its stores too if it says so.
  void arriveAfterCopies(Offset barrier, bool andStores);
  /// With `watchdog`, traps rather than wait for seconds.
  void wait(Offset barrier, Value parity, bool watchdog, bool acrossCluster = false);

  // Memory.
  Registers loadGlobal(Value pointer, mlir::Type element, int64_t count, Value predicate, bool evictFirst);
  void storeGlobal(Value pointer, llvm::ArrayRef<Value> elements, Value predicate);
  Value atomic(tile::Combiner combiner, Value pointer, Value value, Value predicate);
  /// Adds 1 to a counter, which goes from `last` to 0. Gives the old value, or `last` if not `predicate`.
  Value countUpTo(Value pointer, Value last, Value predicate);
  void prefetchTensorMap(Value map);
  void storeAtPeer(Offset address, Value value, Offset barrier, Value rank);
  /// Stores 8x8 matrices of 16-bit elements, one per word. Each lane gives the address of one row.
  void storeMatrices(Offset row, llvm::ArrayRef<Value> words, bool transposed);
  Registers loadMatrices(Offset row, int64_t count, bool transposed = false);
  /// Orders threads' accesses to shared memory before those of the tensor cores and TMA.
  void fenceAsyncProxy();

  // Arithmetic.
  /// Saturates.
  Registers toE4m3(Value low, Value high);
  Registers fromE4m3(Value low, Value high);
  /// `value & mask`, ORed or XORed with `bits`. Given two constants, the assembler would take two
  /// instructions.
  Value maskThen(Value value, Value mask, Value bits, bool flips);
  /// The bits of `ifSet` where `mask` has a 1, and else those of `ifClear`, likewise in one instruction.
  Value selectBits(Value mask, Value ifSet, Value ifClear);
  /// `pointer + index * stride`, in one instruction that the compiler cannot take apart.
  Value advanceByRows(Value pointer, Value index, Value stride);
  Value callPure(llvm::StringRef intrinsic, llvm::ArrayRef<Value> operands);
  /// Saturates, and turns NaN into 0.
  Value toInteger(Value value, mlir::Type type);

  // Inline PTX.
  /// Operands are numbered from $0, the results first. The first `tied` operands start out in the results.
  Registers ptx(llvm::StringRef text, llvm::ArrayRef<Value> operands, llvm::ArrayRef<mlir::Type> results = {},
                size_t tied = 0, bool pure = false);
  /// Appends a cache policy, and gives the opcode's suffix and the operand's text. Both are empty unless
  /// `wanted`.
  std::pair<std::string, std::string> addEvictFirst(Registers &operands, bool wanted);
  Value orTrue(Value predicate);
};

} // namespace moejit::compiler
