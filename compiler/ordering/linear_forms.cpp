#include "compiler/ordering/linear_forms.h"

#include "compiler/analysis.h"

#include <fmt/format.h>

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

// An expression beyond any of these becomes a variable of its own. That bounds the stack and the time of a
// proof, and keeps its arithmetic within 64 bits.
constexpr int kDeepest = 32, kLargestTree = 64;
constexpr size_t kMostTerms = 8;
constexpr int64_t kLargestCoefficient = 1 << 24, kLargestConstant = int64_t{1} << 31;

LinearForm between(int64_t low, int64_t high) { return {{}, low, high}; }

/// `a + factor * b`
LinearForm plus(LinearForm a, int64_t factor, const LinearForm &b) {
  for (const auto [variable, coefficient] : b.coefficients)
    a.coefficients[variable] += factor * coefficient;
  std::erase_if(a.coefficients, [](const auto &term) { return term.second == 0; });
  a.low += factor * (factor < 0 ? b.high : b.low);
  a.high += factor * (factor < 0 ? b.low : b.high);
  return a;
}

bool isSmall(const LinearForm &form) {
  return form.coefficients.size() <= kMostTerms && form.low >= -kLargestConstant &&
         form.high <= kLargestConstant && llvm::all_of(form.coefficients, [](const auto &term) {
           return std::abs(term.second) <= kLargestCoefficient;
         });
}

unsigned onlyVariable(const LinearForm &form) { return form.coefficients.begin()->first; }

} // namespace

LinearForm LinearForms::add(Variable variable) {
  variables.push_back(std::move(variable));
  return {{{variables.size() - 1, 1}}};
}

LinearForm LinearForms::intern(std::string name, Variable variable) {
  const auto [entry, isNew] = interned.try_emplace({std::move(name), variable.operands});
  if (isNew)
    entry->second = add(std::move(variable));
  return entry->second;
}

std::optional<LinearForm> LinearForms::decompose(Operation *op, int depth) {
  std::string name = op->getName().getStringRef().str();
  if (const auto constant = getConstantIntValue(op->getResult(0)))
    return between(*constant, *constant);
  if (isa<IotaOp>(op))
    return between(0, shapeOf(op->getResult(0))[0] - 1);
  if (isa<BroadcastOp>(op))
    return formOf(op->getOperand(0), depth);
  if (auto dim = dyn_cast<DimOp>(op))
    return intern(fmt::format("{} {} {}", name, argumentOf(dim.getSource()).getArgNumber(), dim.getAxis()),
                  {Variable::Uniform});
  if (isa<ProgramCountOp>(op))
    return intern(name, {Variable::Uniform});
  if (isa<ProgramIdOp>(op))
    return intern(name, {Variable::Program});
  if (isa<ClusterRankOp>(op))
    return intern(name, {.kind = Variable::Rank, .count = op->getParentOfType<KernelOp>().getCluster()});
  if (!isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::ShLIOp, arith::ShRSIOp, arith::FloorDivSIOp,
           arith::MinSIOp, arith::MaxSIOp, arith::AndIOp, arith::OrIOp, arith::XOrIOp>(op))
    return std::nullopt;

  auto a = formOf(op->getOperand(0), depth), b = formOf(op->getOperand(1), depth);
  if (!a || !b)
    return std::nullopt;
  if (isa<arith::AddIOp, arith::SubIOp>(op))
    return plus(*a, isa<arith::AddIOp>(op) ? 1 : -1, *b);
  if (isa<arith::MulIOp>(op) && (a->isConstant() || b->isConstant()))
    return a->isConstant() ? plus({}, a->low, *b) : plus({}, b->low, *a);
  if (isa<arith::ShLIOp>(op) && b->isConstant() && b->low >= 0 && b->low < 31)
    return plus({}, int64_t{1} << b->low, *a);
  if (isa<arith::FloorDivSIOp>(op) && *b == between(1, 1))
    return a;

  Variable computed{.kind = Variable::Computed, .operands = {*a, *b}};
  for (const LinearForm &operand : computed.operands)
    for (const unsigned variable : llvm::make_first_range(operand.coefficients))
      computed.size += variables[variable].size;
  if (inRegisters(op->getResult(0)) || computed.size > kLargestTree)
    return std::nullopt;
  return intern(name, std::move(computed));
}

LinearForm LinearForms::inductionVariable(scf::ForOp loop, int depth) {
  const LinearForm start = *formOf(loop.getLowerBound(), depth), step = *formOf(loop.getStep(), depth);
  auto count = [&](Variable::Kind kind, std::optional<int64_t> iterations = {}) {
    LinearForm own = add({kind, loop, iterations});
    counters[loop] = onlyVariable(own);
    return own;
  };
  if (loop->hasAttr(kPersistentAttr))
    return count(Variable::Program);

  // range(program_id() * n, stop, program_count() * n) is a persistent loop too.
  const LinearForm program = intern(ProgramIdOp::getOperationName().str(), {Variable::Program}),
                   programs = intern(ProgramCountOp::getOperationName().str(), {Variable::Uniform});
  if (const auto term = step.coefficients.find(onlyVariable(programs));
      term != step.coefficients.end() && step == plus({}, term->second, programs) &&
      start == plus({}, term->second, program))
    return plus({}, term->second, count(Variable::Program));

  if (!step.isConstant() || step.low < 1)
    return plus(start, knownDivisor(loop.getStep()), count(Variable::Other));
  const LinearForm length = plus(*formOf(loop.getUpperBound(), depth), -1, start);
  const int64_t iterations = std::max<int64_t>(1, llvm::divideCeilSigned(length.low, step.low));
  return plus(start, step.low,
              count(Variable::Other, length.isConstant() ? std::optional(iterations) : std::nullopt));
}

std::optional<LinearForm> LinearForms::formOf(Value value, int depth) {
  if (const auto found = forms.find(value); found != forms.end())
    return found->second;
  std::optional<LinearForm> form;
  if (depth < kDeepest) {
    if (scf::ForOp loop = scf::getForInductionVarOwner(value))
      form = inductionVariable(loop, depth + 1);
    else if (Operation *op = value.getDefiningOp(); op && op->getNumResults() == 1)
      form = decompose(op, depth + 1);
  }
  if (form && !isSmall(*form))
    form.reset();
  // A variable stands for one number, so a vector cannot be one.
  if (!form && !inRegisters(value)) {
    Operation *scope = value.getParentBlock()->getParentOp();
    const bool isArgument = isa<BlockArgument>(value) && isa<KernelOp>(scope);
    form = add({isArgument ? Variable::Uniform : Variable::Other, scope});
    if (scf::getForInductionVarOwner(value))
      counters[scope] = onlyVariable(*form);
  }
  return forms[value] = form;
}

std::optional<int64_t> LinearForms::difference(Value a, Value b) {
  const std::optional<LinearForm> minuend = formOf(a, 0), subtrahend = formOf(b, 0);
  if (!minuend || !subtrahend)
    return std::nullopt;
  const LinearForm rest = plus(*minuend, -1, *subtrahend);
  return rest.isConstant() ? std::optional(rest.low) : std::nullopt;
}

unsigned LinearForms::counter(scf::ForOp loop) {
  formOf(loop.getInductionVar(), 0);
  return counters.at(loop);
}

std::optional<LinearForm> LinearForms::positions(WindowOp window, unsigned axis) {
  Value index = window.getIndices()[axis];
  if (const int64_t span = window.getSpans()[axis]; span > 0)
    return plus(*formOf(index, 0), 1, between(0, span - 1));
  // where(mask, index, -1) names some of what `index` does.
  while (auto select = index.getDefiningOp<arith::SelectOp>()) {
    const std::optional<LinearForm> otherwise = formOf(select.getFalseValue(), 0);
    if (!otherwise || !otherwise->isConstant() || otherwise->low >= 0)
      break;
    index = select.getTrueValue();
  }
  return formOf(index, 0);
}

} // namespace moejit::compiler
