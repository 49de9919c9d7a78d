#include "compiler/lowering/line_info.h"

#include "compiler/diagnostics.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/BinaryFormat/Dwarf.h"

using namespace mlir;

namespace moejit::compiler {
namespace {

LLVM::DIFileAttr fileOf(FileLineColLoc line) {
  return LLVM::DIFileAttr::get(line.getContext(), line.getFilename().getValue(), "");
}

LLVM::DISubprogramAttr scopeOf(LLVM::LLVMFuncOp function, FileLineColLoc line) {
  MLIRContext *context = function.getContext();
  auto distinct = [&] { return DistinctAttr::create(UnitAttr::get(context)); };
  // Any more than the directives would mark the PTX as a debug build, which the assembler does not optimise.
  const auto unit = LLVM::DICompileUnitAttr::get(distinct(), llvm::dwarf::DW_LANG_Python, fileOf(line),
                                                 StringAttr::get(context, "moejit"), /*isOptimized=*/true,
                                                 LLVM::DIEmissionKind::DebugDirectivesOnly);
  return LLVM::DISubprogramAttr::get(context, distinct(), unit, fileOf(line), function.getNameAttr(),
                                     function.getNameAttr(), fileOf(line), line.getLine(), line.getLine(),
                                     LLVM::DISubprogramFlags::Definition | LLVM::DISubprogramFlags::Optimized,
                                     LLVM::DISubroutineTypeAttr::get(context, {}), {}, {});
}

} // namespace

void addLineInfo(ModuleOp module) {
  for (LLVM::LLVMFuncOp function : module.getOps<LLVM::LLVMFuncOp>()) {
    const FileLineColLoc head = lineOf(function.getLoc());
    if (function.isExternal() || !head)
      continue;
    const LLVM::DISubprogramAttr scope = scopeOf(function, head);
    DenseMap<Location, LocationAttr> scoped;
    function.getBody().walk([&](Operation *op) {
      LocationAttr &location = scoped[op->getLoc()];
      if (!location) {
        const FileLineColLoc own = lineOf(op->getLoc()), line = own ? own : head;
        location = FusedLoc::get(module.getContext(), {line},
                                 LLVM::DILexicalBlockFileAttr::get(scope, fileOf(line), 0));
      }
      op->setLoc(location);
    });
    function->setLoc(FusedLoc::get(module.getContext(), {head}, scope));
  }
}

} // namespace moejit::compiler
