// `print` and `assert`, by the two calls that the CUDA driver provides for them.

#include "compiler/diagnostics.h"
#include "compiler/lowering/lowering.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#include <fmt/format.h>

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

ImplicitLocOpBuilder atModuleStart(Instructions &emit) {
  auto module = emit.getInsertionBlock()->getParentOp()->getParentOfType<ModuleOp>();
  return ImplicitLocOpBuilder::atBlockBegin(emit.getLoc(), module.getBody());
}

/// The address of a string that ends in a null.
Value stringOf(Instructions &emit, StringRef text) {
  ImplicitLocOpBuilder builder = atModuleStart(emit);
  const std::string name = fmt::format("moejit_text_{}", builder.getBlock()->getOperations().size());
  auto global = LLVM::GlobalOp::create(builder, LLVM::LLVMArrayType::get(emit.getI8Type(), text.size() + 1),
                                       /*isConstant=*/true, LLVM::Linkage::Internal, name,
                                       emit.getStringAttr(text.str() + '\0'), /*alignment=*/1, kGlobalSpace);
  return LLVM::AddrSpaceCastOp::create(emit, LLVM::LLVMPointerType::get(emit.getContext()),
                                       LLVM::AddressOfOp::create(emit, global));
}

void callDriver(Instructions &emit, StringRef name, Type result, ArrayRef<Value> arguments) {
  ImplicitLocOpBuilder builder = atModuleStart(emit);
  auto function = cast<ModuleOp>(builder.getBlock()->getParentOp()).lookupSymbol<LLVM::LLVMFuncOp>(name);
  if (!function)
    function = LLVM::LLVMFuncOp::create(
        builder, name,
        LLVM::LLVMFunctionType::get(result, llvm::to_vector(ValueRange(arguments).getTypes())));
  LLVM::CallOp::create(emit, function, arguments);
}

std::string formatOf(PrintOp op) {
  std::string format;
  for (const auto [i, text] : llvm::enumerate(op.getTexts().getAsValueRange<StringAttr>())) {
    for (const char c : text)
      format.append(c == '%' ? 2 : 1, c);
    const Type type = i < op.getValues().size() ? op.getValues()[i].getType() : Type();
    format += !type ? "\n" : type.isF32() ? "%g" : type.isInteger(64) ? "%lld" : "%d";
  }
  return format;
}

} // namespace

LogicalResult RoleLowering::lowerPrint(PrintOp op) {
  if (llvm::any_of(op.getValues(), inRegisters))
    return op.emitError("a GPU prints only scalars; reduce the tile, or run the kernel on CPU tensors");
  // As in C, a float goes as a double.
  const Registers values = llvm::map_to_vector(op.getValues(), [&](Value value) -> Value {
    return value.getType().isF32() ? arith::ExtFOp::create(emit, emit.getF64Type(), scalar(value))
                                   : scalar(value);
  });
  const Type pointer = LLVM::LLVMPointerType::get(emit.getContext()),
             fields = LLVM::LLVMStructType::getLiteral(emit.getContext(),
                                                       llvm::to_vector(ValueRange(values).getTypes()));
  Value buffer;
  {
    const OpBuilder::InsertionGuard guard(emit);
    emit.setInsertionPointAfterValue(state.sharedBase);
    buffer = LLVM::AllocaOp::create(emit, pointer, fields, emit.i32(1), /*alignment=*/8);
  }
  emit.when(emit.equals(thread, 0), [&] {
    for (int32_t i = 0; i < std::ssize(values); ++i)
      LLVM::StoreOp::create(emit, values[i],
                            LLVM::GEPOp::create(emit, pointer, fields, buffer, ArrayRef<LLVM::GEPArg>{0, i}));
    callDriver(emit, "vprintf", emit.getI32Type(), {stringOf(emit, formatOf(op)), buffer});
  });
  return success();
}

void RoleLowering::lower(AssertOp op) {
  Value holds;
  for (const Value element : registers.at(op.getCondition()))
    holds = emit.both(holds, element);
  const Value fails = emit.bitXor(holds, emit.orTrue({}));
  emit.when(emit.both(fails, isFirstCopy(layoutOf(op.getCondition()))), [&] {
    const FileLineColLoc line = lineOf(op.getLoc());
    callDriver(emit, "__assertfail", LLVM::LLVMVoidType::get(emit.getContext()),
               {stringOf(emit, op.getMessage()), stringOf(emit, line ? line.getFilename().getValue() : ""),
                emit.i32(line ? line.getLine() : 0), stringOf(emit, state.signature.name),
                emit.i64(sizeof(char))});
  });
}

} // namespace moejit::compiler
