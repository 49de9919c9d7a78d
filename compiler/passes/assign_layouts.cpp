// Tiles are of two sorts. A *free* tile comes from memory, iota and scalars alone, so it is made afresh in
// each layout that a user needs. A *bound* tile comes from a product, a reduction or control flow, and has
// one layout, which spreads from the products to all that is tied to them. What that leaves gets the
// coalesced layout. Two layouts that meet are an error: data moves between threads only where the template
// says so.

#include "compiler/analysis.h"
#include "compiler/lowering/mma/strategy.h"
#include "compiler/passes/layout_rules.h"
#include "compiler/passes/passes.h"
#include "compiler/tensor_memory.h"
#include "dialect/dependence.h"

#include <set>

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {

#define GEN_PASS_DEF_ASSIGNLAYOUTS
#include "compiler/passes.h.inc"

namespace {

/// Past this many, a tile would only spill, and take minutes to compile.
constexpr int64_t kMaxRegisters = 1024;
/// Remaking a tile recurses into all that it is made from.
constexpr int kLongestChain = 2000;
/// 16 bytes of the usual 16-bit activations.
constexpr int64_t kDefaultRun = 8;

/// A window has a layout too if vectors index it: that of the tile which passes through it.
bool hasLayout(Value value) {
  auto window = value.getDefiningOp<WindowOp>();
  return inRegisters(value) || (window && llvm::any_of(window.getIndices(), inRegisters));
}

/// Neighbours per thread, so that the narrowest tile that `value` is computed from is read 16 bytes at a
/// time.
int64_t runFor(Value value, int budget = 6) {
  Operation *op = value.getDefiningOp();
  if (!op || !inRegisters(value) || budget == 0)
    return kDefaultRun;
  int64_t run = isa<LoadOp, ReadOp>(op) ? kVectorBytes / elementBytes(value.getType()) : 0;
  for (const Value operand : op->getOperands())
    run = std::max(run, runFor(operand, budget - 1));
  return std::max(run, kDefaultRun);
}

class Assignment {
public:
  explicit Assignment(RoleOp role) : threads(static_cast<int64_t>(role.getThreads())) {
    role.getBody()->walk<WalkOrder::PreOrder>([&](Operation *op) {
      places[op] = ops.size();
      ops.push_back(op);
      const bool binds = isa<DotOp, CollectOp, ReduceOp, CumSumOp, ClusterSumOp, scf::ForOp, scf::IfOp>(op) ||
                         llvm::any_of(op->getOperands(), [&](Value value) { return bound.contains(value); });
      if (binds)
        bound.insert_range(llvm::make_filter_range(op->getResults(), hasLayout));
      if (auto loop = dyn_cast<scf::ForOp>(op))
        bound.insert_range(llvm::make_filter_range(loop.getRegionIterArgs(), hasLayout));
    });
  }

  LogicalResult run() {
    for (Operation *op : ops)
      if (isa<DotOp, ReserveOp, CollectOp>(op) && failed(anchor(op)))
        return failure();
    spread();
    // A left operand that nothing else has decided can stay in registers.
    for (Operation *op : ops)
      if (auto dot = dyn_cast<DotOp>(op); dot && inRegisters(dot.getLhs()))
        offer(dot.getLhs(), demand(dot->getOpOperand(0)));
    spread();
    // A reduction of what comes straight from memory knows best how that is read.
    for (Operation *op : ops)
      if (isa<ReduceOp>(op) && !bound.contains(op->getOperand(0)))
        seed(op);
    for (Operation *op : ops)
      if (!reduced.contains(op))
        seed(op);
    for (Operation *op : llvm::to_vector(ops)) // Staging adds free ops.
      if (!isFree(op))
        serveOperands(op);
    for (Operation *op : llvm::reverse(ops))
      if (isFree(op) && op->use_empty())
        op->erase();
    for (auto &[value, layout] : layouts)
      setType(value, layout);
    return success(valid);
  }

private:
  bool isFree(Operation *op) const {
    return op->getNumResults() == 1 && op->getNumRegions() == 0 && hasLayout(op->getResult(0)) &&
           !bound.contains(op->getResult(0));
  }

  std::optional<Layout> known(Value value) const {
    const auto *found = layouts.find(value);
    return found == layouts.end() ? std::nullopt : std::optional(found->second);
  }

  void offer(Value value, const std::optional<Layout> &layout) {
    if (!layout || !bound.contains(value) || !layouts.insert({value, *layout}).second)
      return;
    auto wake = [&](Operation *op) {
      if (const auto found = places.find(isa<scf::YieldOp>(op) ? op->getParentOp() : op);
          found != places.end())
        awake.insert(found->second);
    };
    wake(ownerOf(value));
    llvm::for_each(value.getUsers(), wake);
  }

  void equate(ValueRange values) {
    for (const Value from : values)
      for (const Value to : values)
        offer(to, known(from));
  }

  /// For an op that makes sums of products.
  LogicalResult anchor(Operation *op) {
    const Value sums = op->getResult(0);
    const std::optional<Layout> layout = productLayout(op, sums.getType());
    if (!layout)
      return op->emitOpError() << "must give each of " << threads / kWarpgroup
                               << " warpgroups a multiple of 64 "
                               << "rows and 8 columns, but has " << shapeOf(sums)[0] << " by "
                               << shapeOf(sums)[1];
    offer(sums, layout);
    if (auto dot = dyn_cast<DotOp>(op); dot && dot.getAddend())
      offer(dot.getAddend(), layout);
    if (auto reserve = dyn_cast<ReserveOp>(op); reserve && reserve.getInitial())
      offer(reserve.getInitial(), layout);
    return success();
  }

  /// Sweeps over the ops in order, again and again, but only over those that have something new to spread.
  void spread() {
    for (size_t place = 0; !awake.empty(); ++place) {
      const auto next = awake.lower_bound(place);
      place = awake.extract(next == awake.end() ? awake.begin() : next).value();
      spreadThrough(ops[place]);
    }
  }

  void spreadThrough(Operation *op) {
    if (auto store = dyn_cast<StoreOp>(op); store && !store.getBulk())
      equate(op->getOperands());
    if (op->getNumRegions() > 0) {
      for (const Value result : op->getResults())
        equate(aliasesOf(result));
    } else if (op->getNumResults() == 1) {
      for (OpOperand &operand : op->getOpOperands()) {
        if (const auto layout = known(operand.get()))
          offer(op->getResult(0), resultLayout(operand, *layout));
        if (const auto layout = known(op->getResult(0)); layout && hasLayout(operand.get()))
          offer(operand.get(), operandLayout(operand, *layout));
      }
    }
  }

  /// A layout for `shape` that extends `narrow` along its axes of extent 1: one in use if there is one, since
  /// a reduced tile mostly meets its source again, else one that keeps those axes in registers.
  Layout widen(const Layout &narrow, ArrayRef<int64_t> shape) const {
    Layout inOneThread = narrow;
    SmallVector<unsigned> grown;
    for (auto [axis, from, to] : llvm::enumerate(narrow.shape(), shape))
      if (from != to) {
        grown.push_back(axis);
        inOneThread = inOneThread.with(axis, {{to}});
      }
    for (const Layout &candidate :
         llvm::concat<const Layout>(llvm::make_second_range(reduced), llvm::make_second_range(layouts))) {
      if (candidate.shape() != shape)
        continue;
      Layout collapsed = candidate;
      for (const unsigned axis : grown)
        collapsed = collapsed.with(axis, {});
      if (collapsed == narrow)
        return candidate;
    }
    return inOneThread;
  }

  /// Decides what spreading left open at this op.
  void seed(Operation *op) {
    if (auto reduce = dyn_cast<ReduceOp>(op)) {
      const Value source = reduce.getSource();
      Layout layout = known(source).value_or(Layout::coalesced(shapeOf(source), threads, runFor(source)));
      if (const auto result = known(reduce); result && !known(source)) {
        SmallVector<Layout::Axis> axes(result->axes());
        axes.insert(axes.begin() + reduce.getAxis(), Layout::Axis());
        layout = widen(Layout(axes), shapeOf(source));
      }
      reduced[op] = layout;
      offer(reduce, layout.without(reduce.getAxis()));
    }
    if (auto broadcast = dyn_cast<BroadcastOp>(op); broadcast && !known(broadcast))
      if (const auto narrow = known(broadcast.getSource()))
        offer(broadcast, widen(*narrow, shapeOf(broadcast)));
    // A window follows the access that uses it.
    for (const Value result : op->getResults())
      if (inRegisters(result))
        offer(result, Layout::coalesced(shapeOf(result), threads, kDefaultRun));
    spread();
  }

  Layout forMemory(Value tile) const {
    const int64_t run = kVectorBytes / elementBytes(tile.getType());
    return known(tile).value_or(Layout::coalesced(shapeOf(tile), threads, run));
  }

  std::optional<Layout> demand(OpOperand &operand) {
    Operation *op = operand.getOwner();
    const unsigned index = operand.getOperandNumber();
    if (isa<scf::ForOp>(op))
      return known(op->getResult(index - 3));
    if (isa<scf::YieldOp>(op))
      return known(op->getParentOp()->getResult(index));
    if (isa<FillOp>(op))
      return copyLayout(operand.get().getDefiningOp<WindowOp>(), threads);
    if (auto store = dyn_cast<StoreOp>(op); store && store.getBulk() && operand.get() == store.getWindow())
      return bulkRowLayout(store.getWindow(), threads);
    if (isa<StageOp, StoreOp, PrintOp, AssertOp>(op))
      return forMemory(isa<StoreOp>(op) ? cast<StoreOp>(op).getValue() : operand.get());
    if (isa<ReduceOp>(op))
      return reduced[op];
    if (isa<DotOp, ReserveOp>(op))
      return productDemand(operand);
    return operandLayout(operand, known(op->getResult(0)).value_or(forMemory(op->getResult(0))));
  }

  static Layout productDemand(OpOperand &operand) {
    Operation *op = operand.getOwner();
    Layout sums = productLayout(op, op->getResult(0).getType()).value_or(Layout());
    auto dot = dyn_cast<DotOp>(op);
    if (dot && operand.getOperandNumber() == 0)
      return sums.leftOperand(shapeOf(dot.getLhs())[1], elementBytes(dot.getLhs().getType()));
    if (dot && isScales(operand))
      return mmaStrategyOf(op).scaleLayout(sums, &operand == &op->getOpOperands().back() ? 1 : 0,
                                           shapeOf(operand.get())[1]);
    return sums;
  }

  static bool isScales(OpOperand &operand) {
    auto dot = cast<DotOp>(operand.getOwner());
    return dot.isScaled() && operand.getOperandNumber() + 2 >= dot->getNumOperands();
  }

  /// The tensor cores take only the left operand and the scales from registers, and those in one layout.
  void stageOperands(DotOp dot) {
    for (OpOperand &operand : dot->getOpOperands()) {
      const Value tile = operand.get();
      const bool staysInRegisters =
          operand.getOperandNumber() != 1 && (!known(tile) || known(tile) == demand(operand));
      if (inShared(tile) || staysInRegisters || (operand.getOperandNumber() > 1 && !isScales(operand)))
        continue;
      ImplicitLocOpBuilder builder(dot.getLoc(), dot);
      auto stage =
          StageOp::create(builder, SharedType::get(dot.getContext(), shapeOf(tile), elementOf(tile)), tile);
      if (isScales(operand))
        operand.set(ops.emplace_back(ReadOp::create(builder, tile.getType(), stage))->getResult(0));
      else
        operand.set(stage);
      serveOperands(stage);
    }
  }

  void serveOperands(Operation *op) {
    if (auto dot = dyn_cast<DotOp>(op))
      stageOperands(dot);
    for (OpOperand &operand : op->getOpOperands()) {
      if (!hasLayout(operand.get()))
        continue;
      const std::optional<Layout> wanted = demand(operand), actual = known(operand.get());
      if (wanted && !bound.contains(operand.get()))
        operand.set(remake(operand.get(), *wanted));
      else if (!wanted || actual.value_or(*wanted) != *wanted)
        conflict(op, operand.get());
    }
  }

  /// A copy of a free tile in a layout. It stands where the original does, so it reads the same memory.
  Value remake(Value value, const Layout &layout) {
    Value &slot = remade[{value, LayoutAttr::get(value.getContext(), layout)}];
    if (slot)
      return slot;
    Operation *copy = OpBuilder(value.getDefiningOp()).clone(*value.getDefiningOp());
    slot = copy->getResult(0);
    layouts[copy->getResult(0)] = layout;
    if (++chain <= kLongestChain)
      serveOperands(copy);
    else if (std::exchange(valid, false))
      copy->emitError() << "a tile is at most " << kLongestChain
                        << " operations away from memory; use a run-time loop";
    --chain;
    return copy->getResult(0);
  }

  void conflict(Operation *op, Value operand) {
    if (!std::exchange(valid, false))
      return;
    if (auto window = operand.getDefiningOp<WindowOp>())
      for (const Value index : window.getIndices())
        operand = bound.contains(index) ? index : operand;
    InFlightDiagnostic error = op->emitError()
                               << "this would move the elements of a tile " << operand.getType()
                               << " between threads; pass that tile through shared() first";
    if (bound.contains(operand))
      error.attachNote(operand.getLoc()) << "that tile is made here";
  }

  void setType(Value value, const Layout &layout) {
    if (!inRegisters(value))
      return;
    if (layout.registerCount() > kMaxRegisters && std::exchange(valid, false))
      emitError(value.getLoc()) << "a thread holds at most " << kMaxRegisters
                                << " elements of a tile, but would hold " << layout.registerCount() << " of "
                                << value.getType();
    value.setType(
        RankedTensorType::get(shapeOf(value), elementOf(value), LayoutAttr::get(value.getContext(), layout)));
  }

  int64_t threads;
  SmallVector<Operation *> ops;
  DenseMap<Operation *, size_t> places; ///< In `ops`.
  std::set<size_t> awake; ///< The places of ops at which a layout has become known since they last spread.
  DenseSet<Value> bound;
  llvm::MapVector<Value, Layout> layouts;
  llvm::MapVector<Operation *, Layout> reduced; ///< The layout in which each reduction takes its source.
  DenseMap<std::pair<Value, Attribute>, Value> remade;
  int chain = 0;
  bool valid = true;
};

struct AssignLayouts final : impl::AssignLayoutsBase<AssignLayouts> {
  LogicalResult runOnKernel(KernelOp kernel) override;
};

LogicalResult assignAll(KernelOp kernel) {
  return success(
      llvm::all_of(kernel.getOps<RoleOp>(), [](RoleOp role) { return succeeded(Assignment(role).run()); }));
}

bool hasLayouts(KernelOp kernel) {
  const ScopedDiagnosticHandler silence(kernel.getContext(), [](Diagnostic &) {});
  const OwningOpRef<KernelOp> trial = kernel.clone();
  return succeeded(assignAll(*trial));
}

LogicalResult AssignLayouts::runOnKernel(KernelOp kernel) {
  // A template may count on the layout that other targets give a product. With scales, there is no such
  // instruction.
  std::optional<TensorMemoryMap> map = TensorMemoryMap::of(kernel);
  if (map && !anyWithin<DotOp>(kernel, [](DotOp dot) { return dot.isScaled(); }) && !hasLayouts(kernel)) {
    map->instructionRows = kMmaRows;
    map->attachTo(kernel);
  }
  return assignAll(kernel);
}

} // namespace
} // namespace moejit::compiler
