#include "dialect/dependence.h"

using namespace mlir;

namespace moejit::tile {

Operation *ownerOf(Value value) {
  return isa<OpResult>(value) ? value.getDefiningOp() : value.getParentBlock()->getParentOp();
}

SmallVector<Value, 4> aliasesOf(Value value) {
  if (auto branch = value.getDefiningOp<scf::IfOp>()) {
    const unsigned i = cast<OpResult>(value).getResultNumber();
    return {branch.thenYield().getOperand(i), branch.elseYield().getOperand(i), value};
  }
  auto loop = dyn_cast<scf::ForOp>(ownerOf(value));
  if (!loop || value == loop.getInductionVar())
    return {};
  const unsigned i = isa<OpResult>(value) ? cast<OpResult>(value).getResultNumber()
                                          : cast<BlockArgument>(value).getArgNumber() - 1;
  return {loop.getInitArgs()[i], loop.getRegionIterArg(i), loop.getYieldedValues()[i], loop.getResult(i)};
}

bool dependsOnRank(Operation *op) {
  Dependence needed;
  needed.require(op);
  return llvm::any_of(needed.ops(), llvm::IsaPred<ClusterRankOp>);
}

void Dependence::require(Operation *op) {
  visit(op);
  settle();
}

void Dependence::require(Value value) {
  worklist.push_back(value);
  settle();
}

void Dependence::requireForProducer(FetchOp fetch) {
  require(fetch);
  for (const Value window : fetch.getWindows())
    require(window);
}

void Dependence::visit(Operation *op) {
  for (; !isa<KernelOp>(op) && requiredOps.insert(op); op = op->getParentOp()) {
    if (auto loop = dyn_cast<scf::ForOp>(op); loop && loop->hasAttr(kWhileAttr))
      worklist.append({loop.getLowerBound(), loop.getUpperBound(), loop.getStep(), loop.getResult(0)});
    else if (loop)
      worklist.append({loop.getLowerBound(), loop.getUpperBound(), loop.getStep()});
    else if (auto fetch = dyn_cast<FetchOp>(op))
      worklist.push_back(fetch.getRing());
    else if (auto collect = dyn_cast<CollectOp>(op); !collect || !collect.isFromIssuer())
      llvm::append_range(worklist, op->getOperands());
  }
}

void Dependence::visit(Value value) {
  if (!requiredValues.insert(value).second)
    return;
  worklist.append(aliasesOf(value));
  visit(ownerOf(value));
}

void Dependence::settle() {
  while (!worklist.empty())
    visit(worklist.pop_back_val());
}

} // namespace moejit::tile
