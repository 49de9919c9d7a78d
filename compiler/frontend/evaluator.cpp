#include "compiler/frontend/evaluator.h"

#include "compiler/overlaps.h"
#include "moejit/error.h"

#include "mlir/IR/Verifier.h"

#include <ranges>

using namespace mlir;

namespace moejit::compiler {

template <typename Body>
auto Evaluator::reporting(Body body) {
  try {
    return body();
  } catch (const Rejection &rejection) {
    // No frame is popped on the way here, so they still show where it happened.
    MLIRContext context(MLIRContext::Threading::DISABLED);
    Location location = UnknownLoc::get(&context);
    for (const Frame &open : frames)
      if (open.at)
        location = CallSiteLoc::get(FileLineColLoc::get(&context, open.at->file, open.at->line, 0), location);
    throw TemplateError(locate(location, rejection.what()));
  }
}

void Evaluator::moveTo(const Node &node) {
  const Node *previous = std::exchange(frame().at, &node);
  spend(1);
  if (!builder || (previous && previous->line == node.line && previous->file == node.file))
    return;
  spend(frames.size() / 4);
  std::optional<Location> location;
  for (const Frame &open : frames) {
    const Location line = FileLineColLoc::get(builder->getContext(), open.at->file, open.at->line, 0);
    location = location ? CallSiteLoc::get(line, *location) : line;
  }
  builder->setLoc(location.value_or(builder->getUnknownLoc()));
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
    rejectSyntax(source.file(), 1, "a template needs a function marked @kernel");

  Builder ir(&context);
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
