#include "dialect/dependence.h"
#include "dialect/role_verifiers.h"
#include "dialect/tile.h"

using namespace mlir;

namespace moejit::tile {
namespace {

bool sameTile(Type a, Type b) { return shapeOf(a) == shapeOf(b) && elementOf(a) == elementOf(b); }

LogicalResult verifySameTile(Operation *op, Type expected, Type actual) {
  if (!sameTile(expected, actual))
    return op->emitOpError() << "needs the shape and element type of " << expected << ", but got " << actual;
  return success();
}

LogicalResult verifyResult(Operation *op, ArrayRef<int64_t> shape) {
  return verifySameTile(op, registersOf(shape, elementOf(op->getOperand(0))), op->getResult(0).getType());
}

LogicalResult verifyAxis(Operation *op, uint64_t axis) {
  const Value source = op->getOperand(0);
  if (axis >= shapeOf(source).size())
    return op->emitOpError() << "has axis " << static_cast<int64_t>(axis) << ", outside " << source.getType();
  return success();
}

LogicalResult verifyAccess(Operation *op, Value window, Value value, Value mask) {
  if (mask && shapeOf(mask) != shapeOf(window))
    return op->emitOpError() << "needs a mask shaped like " << window.getType() << ", but got "
                             << mask.getType();
  return verifySameTile(op, window.getType(), value.getType());
}

/// What a producer cannot run, as it would have to wait for the consumers or repeat their effects.
StringRef obstacleToRunningAhead(Operation *op, ArrayRef<bool> written) {
  if (isa<DotOp, CollectOp>(op))
    return "a dot";
  if (isa<ReadOp>(op))
    return "a tile in shared memory";
  if (isa<AtomicOp, ClusterSumOp>(op))
    return "a value from other blocks";
  if (auto window = dyn_cast<WindowOp>(op); window && written[argumentOf(window).getArgNumber()] &&
                                            !llvm::all_of(op->getUsers(), llvm::IsaPred<TicketsOp>))
    return "a tensor that this kernel writes";
  return {};
}

/// `dependence` holds what earlier fetches need, which has been verified.
LogicalResult verifyRunsAhead(FetchOp fetch, Dependence &dependence, ArrayRef<bool> written) {
  const size_t verified = dependence.ops().size();
  dependence.requireForProducer(fetch);
  for (Operation *op : dependence.ops().drop_front(verified))
    if (const StringRef obstacle = obstacleToRunningAhead(op, written); !obstacle.empty()) {
      InFlightDiagnostic error = fetch.emitOpError("runs ahead of the kernel, so it cannot depend on ");
      (error << obstacle).attachNote(op->getLoc()) << "it depends on this";
      return error;
    }
  if (fetch.getRing().getDefiningOp<RingOp>().getMulticast() && dependsOnRank(fetch))
    return fetch.emitOpError("from a multicast ring must run in all blocks of a cluster alike, but the "
                             "control flow around it depends on cluster_rank");
  return success();
}

bool isAwaited(Value window) {
  return window.getDefiningOp<WindowOp>().getSource().getDefiningOp<AwaitOp>() != nullptr;
}

LogicalResult verifyScales(DotOp dot) {
  if (!dot.getLhsScales() || !dot.getRhsScales())
    return dot.emitOpError("needs scales for both operands, or for neither");
  const Type scale = elementOf(dot.getLhsScales());
  const bool isKnown = scale.isInteger(8) || (isa<Float8E4M3FNType>(scale) && dot.hasFourBits());
  if (elementBytes(dot.getLhs().getType()) != 1 || !isKnown)
    return dot.emitOpError() << "needs 8 or 4 bits with scales of i8, or 4 bits with scales of e4m3, but got "
                             << elementOf(dot.getLhs()) << " with " << scale;
  const int64_t groups = shapeOf(dot.getLhs())[1] * (dot.hasFourBits() ? 2 : 1) / dot.scaleGroup();
  for (auto [operand, scales] :
       {std::pair(dot.getLhs(), dot.getLhsScales()), {dot.getRhs(), dot.getRhsScales()}})
    if (failed(verifySameTile(dot, registersOf({shapeOf(operand)[0], groups}, scale), scales.getType())))
      return failure();
  return success();
}

LogicalResult verifyCarriesRegisters(Operation *op) {
  for (const Type type : op->getResultTypes())
    if (isa<TileDialect>(type.getDialect()) && !isa<SlotType, AccumulatorType>(type))
      return op->emitOpError() << "can carry only scalars and tiles in registers, but carries " << type;
  if (op->hasAttr(kWhileAttr) && (op->getNumResults() == 0 || !op->getResult(0).getType().isInteger(1)))
    return op->emitOpError("must carry its condition first");
  return success();
}

} // namespace

LogicalResult KernelOp::verify() {
  if (getNames().size() != getBody()->getNumArguments())
    return emitOpError() << "has " << getBody()->getNumArguments() << " arguments but " << getNames().size()
                         << " names";
  if (getExtents() && getExtentsAttr().size() != getNames().size())
    return emitOpError("needs a list of extents for each argument");
  if (!getWidest().empty() && getWidest().size() != getNames().size())
    return emitOpError("needs the widest access of each argument, or of none");
  for (const Type type : getBody()->getArgumentTypes())
    if (!isa<GlobalType>(type) && !type.isInteger(32) && !type.isF32())
      return emitOpError() << "takes only tensors, i32 and f32, but takes " << type;
  auto among = [&](StringRef name, uint64_t value, ArrayRef<uint64_t> allowed) -> LogicalResult {
    if (!llvm::is_contained(allowed, value))
      return emitOpError() << "needs " << name << " among " << allowed << ", but got "
                           << static_cast<int64_t>(value);
    return success();
  };
  return success(succeeded(among("warpgroups", getWarpgroups(), {1, 2, 4})) &&
                 succeeded(among("teams", getTeams(), {1, 2, 3})) &&
                 succeeded(among("blocks_per_sm", getBlocksPerSm(), {1, 2, 3, 4, 6, 8, 12, 16})) &&
                 succeeded(among("cluster", getCluster(), {1, 2, 4, 8})));
}

LogicalResult KernelOp::verifyRegions() {
  auto wrap = [](LogicalResult result) { return WalkResult(result); };
  if (walk([&](Operation *op) {
        return wrap(isa<scf::ForOp, scf::IfOp>(op) ? verifyCarriesRegisters(op) : success());
      }).wasInterrupted())
    return failure();
  if (!getOps<RoleOp>().empty() && failed(verifyRoles(*this)))
    return failure();

  const bool awaits = startsEarly(*this);
  const auto written = llvm::map_to_vector(getBody()->getArguments(), isWritten);
  Dependence producers;
  auto check = [&](Operation *op) -> LogicalResult {
    if (auto fetch = dyn_cast<FetchOp>(op))
      return verifyRunsAhead(fetch, producers, written);
    if (awaits && isa<StoreOp, AtomicOp>(op) && !isAwaited(op->getOperand(0)))
      return op->emitOpError("writes a tensor that was not awaited, which the previous launch may still use");
    return success();
  };
  return failure(walk([&](Operation *op) { return wrap(check(op)); }).wasInterrupted());
}

LogicalResult DimOp::verify() { return verifyAxis(*this, getAxis()); }

LogicalResult AwaitOp::verify() {
  if (!llvm::equal(getOperandTypes(), getResultTypes()))
    return emitOpError("must give back the types that it takes");
  return success();
}

LogicalResult TicketsOp::verify() {
  Operation *parent = (*this)->getParentOp();
  if (!isa<KernelOp, RoleOp>(parent) || !llvm::hasSingleElement(parent->getRegion(0).getOps<TicketsOp>()))
    return emitOpError("can serve one loop of a kernel, which stands outside every other loop and branch");
  for (Operation *user : getResult().getUsers()) {
    auto loop = dyn_cast<scf::ForOp>(user);
    if (!loop || !loop->hasAttr(kPersistentAttr) || loop->getParentOp() != parent || !getResult().hasOneUse())
      return emitOpError("can serve one loop of a kernel, which stands outside every other loop and branch");
    Dependence count;
    count.require(loop.getUpperBound());
    count.require(getCounter());
    if (llvm::any_of(count.ops(), llvm::IsaPred<ProgramIdOp, ClusterRankOp, AtomicOp>))
      return emitOpError("needs one counter and the same number of items in every block");
  }
  return verifySameTile(*this, getType(), getCounter().getType());
}

LogicalResult WindowOp::verify() {
  const size_t rank = shapeOf(getSource()).size();
  if (getIndices().size() != rank || getSpans().size() != rank)
    return emitOpError() << "needs " << rank << " indices and spans for " << getSource().getType();
  Shape shape;
  for (unsigned axis = 0; axis < rank; ++axis) {
    if (getSpans()[axis] < 0 || (getSpans()[axis] > 0 && inRegisters(getIndices()[axis])))
      return emitOpError() << "needs a scalar start and a positive length for the span on axis " << axis;
    if (extent(axis) > 0)
      shape.push_back(extent(axis));
  }
  return verifyResult(*this, shape);
}

LogicalResult LoadOp::verify() { return verifyAccess(*this, getWindow(), getResult(), getMask()); }

LogicalResult StoreOp::verify() {
  if (getBulk() && getMask())
    return emitOpError("in bulk takes no mask; give a row that is to be left out the position -1");
  if (const std::optional<Combiner> combiner = getCombiner()) {
    const Type element = elementOf(getValue());
    const bool adds = combiner == Combiner::Add;
    if (getBulk() ||
        !(element.isF32() || element.isInteger(32) || (adds && isa<Float16Type, BFloat16Type>(element))))
      return emitError() << "atomic_" << stringifyCombiner(*combiner) << " takes "
                         << (adds ? "f32, f16, bf16" : "f32") << " or i32, but got " << element;
  }
  return verifyAccess(*this, getWindow(), getValue(), getMask());
}

LogicalResult PrintOp::verify() {
  constexpr size_t kMostValues = 32; // CUDA's limit.
  if (getValues().size() > kMostValues)
    return emitOpError() << "takes at most " << kMostValues << " run-time values";
  if (getTexts().size() != getValues().size() + 1)
    return emitOpError("needs one text more than it has values");
  return success();
}

LogicalResult AtomicOp::verify() { return verifyAccess(*this, getWindow(), getValue(), nullptr); }

LogicalResult RingOp::verify() {
  if (!isa<KernelOp>((*this)->getParentOp()))
    return emitOpError("must stand outside every loop and branch");
  if (getMulticast() && cast<KernelOp>((*this)->getParentOp()).getCluster() == 1)
    return emitOpError("with multicast needs a cluster of several blocks");
  return success();
}

LogicalResult FetchOp::verify() {
  if (getWindows().empty() || getWindows().size() != getTiles().size())
    return emitOpError("needs at least one window, and one result for each");
  for (auto [window, tile] : llvm::zip(getWindows(), getTiles())) {
    if (shapeOf(window).empty())
      return emitOpError("needs a window of at least one axis; load a scalar instead");
    if (failed(verifySameTile(*this, window.getType(), tile.getType())))
      return failure();
  }
  return success();
}

LogicalResult StageOp::verify() {
  if (elementOf(getSource()).isInteger(1))
    return emitOpError("cannot put booleans in shared memory");
  return verifyResult(*this, shapeOf(getSource()));
}

LogicalResult ReadOp::verify() { return verifyResult(*this, shapeOf(getSource())); }

LogicalResult ViewOp::verify() {
  const ArrayRef<int64_t> whole = shapeOf(getSource()), part = shapeOf(getResult());
  if (part.size() != whole.size() || getOffsets().size() != whole.size())
    return emitOpError() << "needs " << whole.size() << " offsets and axes";
  for (auto [offset, size, extent] : llvm::zip(getOffsets(), part, whole)) {
    const int64_t start = getConstantIntValue(offset).value_or(0);
    if (start < 0 || start + size > extent)
      return emitOpError() << "takes " << size << " positions from " << start << " of an axis of " << extent;
  }
  return verifyResult(*this, part);
}

LogicalResult BroadcastOp::verify() {
  const ArrayRef<int64_t> from = shapeOf(getSource()), to = shapeOf(getResult());
  auto fits = [](int64_t a, int64_t b) { return a == b || a == 1; };
  if (!from.empty() && !llvm::all_of_zip(from, to, fits))
    return emitOpError() << "can only repeat axes of extent 1, but turns " << getSource().getType()
                         << " into " << getType();
  return verifyResult(*this, to);
}

LogicalResult ReshapeOp::verify() {
  const ArrayRef<int64_t> from = shapeOf(getSource()), to = shapeOf(getResult());
  if (product(from) != product(to) || to.empty())
    return emitOpError() << "must keep the " << product(from) << " elements of " << getSource().getType()
                         << ", but gives " << getType();
  if (inShared(getSource()) != inShared(getResult()))
    return emitOpError("cannot move a tile between registers and shared memory");
  if (inShared(getSource()) && (from.back() != to.back() || getSource().getDefiningOp<ViewOp>()))
    return emitOpError("of a shared tile must keep the last axis, and cannot take a view");
  return verifyResult(*this, to);
}

LogicalResult SplitBitsOp::verify() {
  const unsigned from = elementOf(getSource()).getIntOrFloatBitWidth(),
                 to = elementOf(getResult()).getIntOrFloatBitWidth();
  if (to < 8 || to >= from)
    return emitOpError() << "needs a narrower type of whole bytes, but turns " << getSource().getType()
                         << " into " << getType();
  Shape shape(shapeOf(getSource()));
  shape.back() *= from / to;
  return verifySameTile(*this, registersOf(shape, elementOf(getResult())), getType());
}

LogicalResult TransposeOp::verify() {
  const ArrayRef<int64_t> shape = shapeOf(getSource());
  if (shape.size() != 2)
    return emitOpError() << "needs a matrix, but got " << getSource().getType();
  return verifyResult(*this, {shape[1], shape[0]});
}

LogicalResult SliceOp::verify() {
  Shape shape(shapeOf(getSource()));
  if (failed(verifyAxis(*this, getAxis())))
    return failure();
  if (shapeOf(getResult()).size() != shape.size())
    return verifyResult(*this, shape);
  const int64_t start = getStartAttr().getInt(), size = shapeOf(getResult())[getAxis()];
  if (start < 0 || start + size > shape[getAxis()])
    return emitOpError() << "takes " << size << " positions from " << start << " of an axis of "
                         << shape[getAxis()];
  shape[getAxis()] = size;
  return verifyResult(*this, shape);
}

LogicalResult ConcatOp::verify() {
  if (getSources().empty())
    return emitOpError("needs at least one tile");
  for (const Value source : getSources())
    if (failed(verifySameTile(*this, getOperand(0).getType(), source.getType())))
      return failure();
  if (failed(verifyAxis(*this, getAxis())))
    return failure();
  Shape shape(shapeOf(getOperand(0)));
  shape[getAxis()] *= getNumOperands();
  return verifyResult(*this, shape);
}

LogicalResult ReserveOp::verify() {
  if (getInitial() && !getColumn())
    return emitOpError("can start from a tile only in a team's own columns");
  return getInitial() ? verifySameTile(*this, getType(), getInitial().getType()) : success();
}

bool CollectOp::isFromIssuer() { return !getSource() || getSource().getDefiningOp<CommitOp>(); }

LogicalResult CollectOp::verify() {
  return getSource() ? verifySameTile(*this, getSource().getType(), getType()) : success();
}

LogicalResult DotOp::verify() {
  Shape lhs(shapeOf(getLhs())), rhs(shapeOf(getRhs()));
  for (auto [operand, shape, transposed] :
       {std::tuple(Value(getLhs()), &lhs, getTransposedLhs()), {getRhs(), &rhs, getTransposedRhs()}}) {
    if (!transposed)
      continue;
    if (!inShared(operand) || elementBytes(operand.getType()) != 2)
      return emitOpError("can transpose only an operand of 16 bits in shared memory");
    std::ranges::reverse(*shape);
  }
  if (lhs.size() != 2 || rhs.size() != 2 || lhs[1] != rhs[1])
    return emitOpError() << "needs two matrices with equal last axes, but got " << getLhs().getType()
                         << " and " << getRhs().getType()
                         << (lhs.size() == 2 && rhs.size() == 2 && lhs[1] == rhs[0]
                                 ? "; dot(a, b) is a @ b.T, so write a @ b, or dot(a, b.T)"
                                 : "");
  const Type element = elementOf(getLhs());
  if (element != elementOf(getRhs()) ||
      !(isa<Float16Type, BFloat16Type, Float8E4M3FNType>(element) || element.isSignlessInteger(8)))
    return emitOpError() << "needs both operands in f16, bf16, e4m3 or i8, but got " << element << " and "
                         << elementOf(getRhs());
  if ((getLhsScales() || getRhsScales()) && failed(verifyScales(*this)))
    return failure();
  if (inTensorMemory(getResult()) != (getAddend() && inTensorMemory(getAddend())))
    return emitOpError("needs an accumulator as both its addend and its result, or as neither");
  const Type expected =
      registersOf({lhs[0], rhs[0]}, isScaled() ? Float32Type::get(getContext()) : sumOf(element));
  if (getAddend() && failed(verifySameTile(*this, expected, getAddend().getType())))
    return failure();
  return verifySameTile(*this, expected, getType());
}

LogicalResult CumSumOp::verify() { return verifyAxis(*this, getAxis()); }

LogicalResult ReduceOp::verify() {
  if (failed(verifyAxis(*this, getAxis())))
    return failure();
  Shape shape(shapeOf(getSource()));
  shape.erase(shape.begin() + getAxis());
  return verifyResult(*this, shape);
}

} // namespace moejit::tile
