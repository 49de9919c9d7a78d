#include "compiler/analysis.h"

#include <numeric>

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

constexpr int64_t kLargestDivisor = 1 << 20;

int64_t divisor(Value value, int budget) {
  if (const auto constant = getConstantIntValue(value))
    return std::gcd(*constant, kLargestDivisor);
  if (budget == 0)
    return 1;
  if (scf::ForOp loop = scf::getForInductionVarOwner(value))
    return std::min(divisor(loop.getLowerBound(), budget - 1), divisor(loop.getStep(), budget - 1));
  Operation *op = value.getDefiningOp();
  if (!isa_and_nonnull<arith::MulIOp, arith::ShLIOp, arith::FloorDivSIOp, arith::AddIOp, arith::SubIOp,
                       arith::MinSIOp, arith::MaxSIOp, arith::SelectOp>(op))
    return 1;
  const Value right = op->getOperands().back();
  const int64_t a = divisor(op->getOperands().take_back(2).front(), budget - 1),
                b = divisor(right, budget - 1);
  if (isa<arith::MulIOp>(op))
    return std::min(a * b, kLargestDivisor);
  if (isa<arith::ShLIOp>(op))
    return std::min(a << std::clamp<int64_t>(getConstantIntValue(right).value_or(0), 0, 20), kLargestDivisor);
  if (isa<arith::FloorDivSIOp>(op))
    return getConstantIntValue(right) == b && a >= b ? a / b : 1;
  return std::min(a, b);
}

/// The least and the greatest value of an integer.
using Range = std::pair<int64_t, int64_t>;

/// Known only for what is made of constants and of loops with such bounds, and never overflows.
std::optional<Range> rangeOf(Value value, int budget) {
  if (const auto constant = getConstantIntValue(value))
    return Range(*constant, *constant);
  scf::ForOp loop = scf::getForInductionVarOwner(value);
  Operation *op = loop ? loop : value.getDefiningOp();
  if (budget == 0 || !value.getType().isInteger(32) ||
      !(loop || isa_and_nonnull<arith::AddIOp, arith::FloorDivSIOp>(op)))
    return std::nullopt;
  const auto a = rangeOf(op->getOperand(0), budget - 1), b = rangeOf(op->getOperand(1), budget - 1);
  if (!a || !b || a->first < 0 || b->first < 0 || a->second + b->second > INT32_MAX / 2)
    return std::nullopt;
  if (loop) {
    const auto step = getConstantIntValue(loop.getStep());
    if (!step || *step < 1 || *step > INT32_MAX / 2 || b->second < 1)
      return std::nullopt;
    return Range(a->first, llvm::alignDown(b->second - 1, knownDivisor(value)));
  }
  if (isa<arith::AddIOp>(op))
    return Range(a->first + b->first, a->second + b->second);
  return b->first > 0 ? std::optional(Range(a->first / b->second, a->second / b->first)) : std::nullopt;
}

void visitUses(Value value, bool isSlot, function_ref<void(Operation *)> visit) {
  for (Operation *user : value.getUsers()) {
    visit(user);
    if (isa<ViewOp, ReshapeOp>(user))
      visitUses(user->getResult(0), isSlot, visit);
    // A product reads its operands until the chain of products that it is part of is drained. But one into
    // tensor memory lets go of a slot by itself.
    while (isa<DotOp>(user) && user->hasOneUse() && !(isSlot && inTensorMemory(user->getResult(0))))
      visit(user = *user->user_begin());
  }
}

} // namespace

const Target &targetOf(Operation *op) {
  if (isa<ModuleOp>(op)) {
    const auto name = op->getAttrOfType<StringAttr>(kTargetAttr);
    return name ? targetNamed(name.getValue()) : kHopper;
  }
  KernelOp kernel = isa<KernelOp>(op) ? cast<KernelOp>(op) : op->getParentOfType<KernelOp>();
  return targetNamed(kernel.getTarget().value_or(kHopper.name));
}

int64_t knownDivisor(Value value) { return divisor(value, /*budget=*/12); }

bool staysInside(WindowOp window, unsigned axis) {
  const int64_t extent = shapeOf(window.getSource())[axis], span = window.getSpans()[axis];
  if (span == 0 || ShapedType::isDynamic(extent))
    return false;
  const auto start = rangeOf(window.getIndices()[axis], /*budget=*/8);
  return start && start->first >= 0 && start->second + span <= extent;
}

int64_t vectorWidth(WindowOp window) {
  const int64_t rowLength = shapeOf(window.getSource()).back(), span = window.getSpans().back();
  if (span == 0 || ShapedType::isDynamic(rowLength))
    return 1;
  const ArrayRef<int32_t> limits = window->getParentOfType<KernelOp>().getWidest();
  const int64_t widest = (limits.empty() ? kVectorBytes : limits[argumentOf(window).getArgNumber()]) /
                         elementBytes(window.getType());
  return std::gcd(std::gcd(widest, rowLength), std::gcd(span, knownDivisor(window.getIndices().back())));
}

int64_t accessesPerThread(Value window, const Layout &layout, Value mask) {
  const int64_t run = mask || layout.axes().empty() ? 1 : layout.run(layout.axes().size() - 1);
  return layout.registerCount() / std::gcd(vectorWidth(window.getDefiningOp<WindowOp>()), run);
}

Layout copyLayout(WindowOp window, int64_t threads) {
  // Each row of a thread costs it an address, and a producer has few registers. So threads spread over one
  // cache line of a row, and over more only if the rows run out.
  constexpr int64_t kLineBytes = 128;
  Shape part(shapeOf(window));
  const int64_t columns = part.back(), run = vectorWidth(window),
                line = kLineBytes / elementBytes(window.getType());
  if (columns % line != 0)
    return Layout::coalesced(part, threads, run);
  part.back() = line;
  while (Layout::coalesced(part, threads, run).threadBits() != threads - 1 &&
         columns % (2 * part.back()) == 0)
    part.back() *= 2;
  const Layout layout = Layout::coalesced(part, threads, run);
  Layout::Axis last = layout.axes().back();
  last.push_back({columns / part.back()});
  return layout.with(part.size() - 1, last);
}

Layout bulkRowLayout(Value window, int64_t threads) {
  // A warp starts its lanes' copies one after another, so rows go to the warps first.
  SmallVector<Layout::Axis> axes;
  for (const int64_t extent : shapeOf(window))
    axes.push_back({{extent}});
  const int64_t rows = shapeOf(window).front(), warps = std::gcd(rows, threads / kWarp);
  const int64_t lanes = std::gcd(rows / warps, kWarp);
  axes.front() = {{rows / warps / lanes}, {lanes, 1}, {warps, kWarp}};
  return Layout(axes);
}

Operation *lastUse(Value shared) {
  Operation *last = shared.getDefiningOp();
  visitUses(shared, isa<AcquireOp>(last), [&](Operation *user) {
    Operation *ancestor = last->getBlock()->findAncestorOpInBlock(*user);
    if (ancestor && last->isBeforeInBlock(ancestor))
      last = ancestor;
  });
  return last;
}

bool anyReader(Value shared, function_ref<bool(Operation *)> test) {
  return llvm::any_of(shared.getUsers(), [&](Operation *user) {
    return isa<ViewOp, ReshapeOp>(user) ? anyReader(user->getResult(0), test) : test(user);
  });
}

bool isEvictedFirst(Value window) {
  const BlockArgument argument = argumentOf(window);
  return llvm::is_contained(cast<KernelOp>(argument.getOwner()->getParentOp()).getEvictFirst(),
                            argument.getArgNumber());
}

} // namespace moejit::compiler
