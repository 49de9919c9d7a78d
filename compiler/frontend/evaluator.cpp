#include "compiler/frontend/evaluator.h"

#include "compiler/overlaps.h"
#include "moejit/error.h"

#include "mlir/IR/Verifier.h"

#include <fmt/ranges.h>
#include <ranges>

using namespace mlir;

namespace moejit::compiler {

template <typename Body>
auto Evaluator::reporting(Body body) {
  try {
    return body();
  } catch (const Rejection &rejection) {
    // No frame is popped on the way here, so they still show where it happened.
    std::vector<Place> places;
    for (const Frame &open : llvm::reverse(frames))
      if (open.at && open.module != &prelude)
        places.push_back(open.at->place);
    throw TemplateError(explain(places, rejection.what()));
  }
}

Location Evaluator::locationOf(size_t frame) {
  Frame &open = frames[frame];
  const Place &place = open.at->place;
  const Location own =
      FileLineColLoc::get(builder->getContext(), place.source->file, place.line, place.column);
  if (frame > 0 && !open.callers)
    open.callers = locationOf(frame - 1);
  return frame > 0 ? CallSiteLoc::get(own, open.callers) : own;
}

void Evaluator::moveTo(const Node &node) {
  frame().at = &node;
  spend(1);
  // Most nodes are of these kinds, which make no op.
  if (builder && node.kind != Node::Name && node.kind != Node::Number)
    builder->setLoc(locationOf(frames.size() - 1));
}

Declarations Evaluator::declare() {
  return reporting([&] {
    try {
      runTopLevel();
    } catch (const Rejection &) {
      // After a violation, a name that it left undefined is no mistake of the template.
      if (declarations.violation.empty())
        throw;
      return declarations;
    }
    for (const auto &[name, value] : parameters)
      if (!declared.contains(name) && !llvm::StringRef(name).contains(kOverlaps))
        throw ArgumentError(fmt::format("{} has no parameter {}; it has: {}", source.file(), name,
                                        fmt::join(std::views::keys(declared), ", ")));
    return declarations;
  });
}

OwningOpRef<ModuleOp> Evaluator::build(MLIRContext &context) {
  if (const std::string violation = declare().violation; !violation.empty())
    throw TemplateError(violation);
  if (!kernelDefinition)
    rejectAt({&source.sources().at(source.file()).front(), 1}, "a template needs a function marked @kernel");

  Builder ir(&context, source);
  builder = &ir;
  OwningOpRef<ModuleOp> module = ModuleOp::create(ir.getUnknownLoc());
  reporting([&] {
    frames.emplace_back(&modules.at(source.file()));
    moveTo(*kernelDefinition);
    ir.setInsertionPointToEnd(module->getBody());
    openKernel(*kernelDefinition);
    execute((*kernelDefinition)[1]);
    if (frame().result && !frame().result->isNone())
      reject("a kernel returns nothing; store its results");
  });
  ir.errors.check(verify(*module));
  builder = nullptr;
  return module;
}

Declarations inspect(const Template &source, const Parameters &parameters, const Target &target) {
  return Evaluator(source, parameters, target).declare();
}

} // namespace moejit::compiler
