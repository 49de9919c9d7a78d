#include "compiler/passes/chains.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

void extend(Chain &chain);

void add(Chain &chain, Value sum, bool transposed) {
  chain.sums.push_back(sum);
  chain.endsTransposed = transposed;
}

/// Takes the chain through a loop, if the loop's body only adds products to it.
bool passThrough(Chain &chain, scf::ForOp loop, OpOperand &initial) {
  const bool transposed = chain.endsTransposed;
  const BlockArgument carried = loop.getTiedLoopRegionIterArg(&initial);
  Chain inner;
  add(inner, carried, transposed);
  extend(inner);
  const Value last = inner.end();
  if (inner.dots.empty() || inner.endsTransposed != transposed || !last.hasOneUse() ||
      &*last.use_begin() != loop.getTiedLoopYieldedValue(carried))
    return false;
  chain.dots.append(inner.dots);
  chain.sums.append(inner.sums);
  add(chain, loop.getTiedLoopResult(&initial), transposed);
  return true;
}

/// As far as it goes within its block.
void extend(Chain &chain) {
  while (chain.end().hasOneUse()) {
    OpOperand &use = *chain.end().use_begin();
    Operation *user = use.getOwner();
    if (user->getBlock() != chain.end().getParentBlock())
      return;
    if (isa<TransposeOp>(user)) {
      add(chain, user->getResult(0), !chain.endsTransposed);
    } else if (auto dot = dyn_cast<DotOp>(user);
               dot && dot.getAddend() == use.get() && !chain.endsTransposed) {
      chain.dots.push_back(dot);
      add(chain, dot, false);
    } else if (auto loop = dyn_cast<scf::ForOp>(user); !loop || !passThrough(chain, loop, use)) {
      return;
    }
  }
}

bool isZero(Value value) {
  while (isa_and_present<BroadcastOp, TransposeOp, ReshapeOp, SliceOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return matchPattern(value, m_Zero()) || matchPattern(value, m_PosZeroFloat());
}

bool surelyRuns(Operation *op, Block *whenever) {
  for (; op->getBlock() != whenever; op = op->getParentOp()) {
    auto loop = cast<scf::ForOp>(op->getParentOp());
    const auto lower = getConstantIntValue(loop.getLowerBound()),
               upper = getConstantIntValue(loop.getUpperBound());
    if (!lower || !upper || *lower >= *upper || loop->hasAttr(kWhileAttr))
      return false;
  }
  return true;
}

Value transposedIf(bool transposes, ImplicitLocOpBuilder &builder, Value tile) {
  if (!transposes)
    return tile;
  return TransposeOp::create(builder, registersOf({shapeOf(tile)[1], shapeOf(tile)[0]}, elementOf(tile)),
                             tile);
}

} // namespace

Value Chain::start() const {
  auto dot = dyn_cast<DotOp>(first);
  return dot ? dot.getAddend() : first->getOperand(operand);
}

SmallVector<Chain> findChains(KernelOp kernel) {
  SmallVector<Chain> chains;
  DenseSet<Value> taken;
  auto keep = [&](Chain &chain) {
    extend(chain);
    chain.overwrites = (!chain.start() || isZero(chain.start())) && llvm::any_of(chain.dots, [&](DotOp dot) {
                         return surelyRuns(dot, chain.first->getBlock());
                       });
    taken.insert_range(chain.sums);
    chains.push_back(std::move(chain));
  };
  kernel.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (auto dot = dyn_cast<DotOp>(op); dot && !taken.contains(dot)) {
      Chain chain{.first = op, .dots = {dot}};
      add(chain, dot, false);
      keep(chain);
    }
    if (auto loop = dyn_cast<scf::ForOp>(op))
      for (OpOperand &initial : loop.getInitArgsMutable())
        for (const bool transposed : {false, true}) {
          Chain chain{.first = op,
                      .operand = initial.getOperandNumber(),
                      .startsTransposed = transposed,
                      .endsTransposed = transposed};
          if (!taken.contains(loop.getTiedLoopResult(&initial)) && passThrough(chain, loop, initial))
            keep(chain);
        }
  });
  return chains;
}

ResidentChain makeResident(const Chain &chain) {
  const Type tile = chain.type();
  const auto accumulator = AccumulatorType::get(tile.getContext(), shapeOf(tile), elementOf(tile));
  ImplicitLocOpBuilder builder(chain.first->getLoc(), chain.first);
  const Value initial =
      chain.overwrites ? Value() : transposedIf(chain.startsTransposed, builder, chain.start());
  auto reserve = ReserveOp::create(builder, accumulator, initial, nullptr);
  if (auto dot = dyn_cast<DotOp>(chain.first))
    dot.getAddendMutable().assign(reserve);
  else
    chain.first->setOperand(chain.operand, reserve);

  Value end = chain.end();
  builder.setInsertionPointAfterValue(end);
  auto collect = CollectOp::create(builder, tile, end);
  end.replaceAllUsesExcept(transposedIf(chain.endsTransposed, builder, collect), collect);
  for (Value sum : chain.sums)
    if (auto transpose = sum.getDefiningOp<TransposeOp>()) {
      sum.replaceAllUsesWith(transpose->getOperand(0));
      transpose.erase();
    } else {
      sum.setType(accumulator);
    }
  return {reserve, collect};
}

} // namespace moejit::compiler
