#include "compiler/lowering/lower_to_nvvm.h"

#include "compiler/analysis.h"
#include "compiler/dtypes.h"
#include "compiler/lowering/copy/strategy.h"
#include "compiler/lowering/lowering.h"
#include "compiler/tensor_memory.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

constexpr int64_t kMostRegisters = 232;

/// The way in which a window is fetched or stored to. Null if it is only loaded.
const CopyStrategy *copyStrategyOf(OpOperand &window) {
  if (auto store = dyn_cast<StoreOp>(window.getOwner()))
    return &storeStrategyOf(store);
  if (isa<PrefetchOp>(window.getOwner()))
    return &tmaStrategy();
  return isa<FillOp>(window.getOwner()) ? fetchStrategyOf(window.get()) : nullptr;
}

void addTensorMaps(KernelOp kernel, Signature &signature) {
  kernel.walk([&](WindowOp window) {
    for (OpOperand &use : window->getUses()) {
      const CopyStrategy *way = copyStrategyOf(use);
      const auto map = way ? way->tensorMapOf(window) : std::nullopt;
      if (map && !llvm::is_contained(signature.tensorMaps, *map)) {
        signature.tensorMaps.push_back(*map);
        signature.arguments[map->argument].alignment = kVectorBytes;
      }
    }
  });
}

void addParameters(Instructions &emit, KernelState &state, LLVM::LLVMFuncOp function) {
  Block *entry = emit.createBlock(&function.getBody());
  auto add = [&](Type type) { return entry->addArgument(type, emit.getLoc()); };
  for (size_t i = 0; i < state.signature.tensorMaps.size(); ++i)
    state.tensorMaps.push_back(add(LLVM::LLVMPointerType::get(emit.getContext())));
  for (const Value argument : state.kernel.getBody()->getArguments()) {
    if (!isa<GlobalType>(argument.getType())) {
      state.scalars[argument] = add(argument.getType());
      continue;
    }
    KernelState::Global &global = state.globals[argument];
    global.pointer = add(LLVM::LLVMPointerType::get(emit.getContext(), kGlobalSpace));
    for (const int64_t extent : shapeOf(argument))
      global.extents.push_back(ShapedType::isDynamic(extent) ? Value(add(emit.getI32Type()))
                                                             : emit.i32(extent));
    for (size_t axis = 1; axis < global.extents.size(); ++axis)
      global.strides.push_back(add(emit.getI32Type()));
  }
  function.setFunctionType(LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(emit.getContext()),
                                                       llvm::to_vector(entry->getArgumentTypes())));
  for (unsigned i = 0; i < state.tensorMaps.size(); ++i) {
    function.setArgAttr(i, "llvm.byval", TypeAttr::get(LLVM::LLVMArrayType::get(emit.getI8Type(), 128)));
    function.setArgAttr(i, "llvm.align", emit.getI64IntegerAttr(64));
    function.setArgAttr(i, "nvvm.grid_constant", emit.getUnitAttr());
  }
}

LLVM::LLVMFuncOp declareFunction(Instructions &emit, KernelState &state) {
  auto shared = LLVM::GlobalOp::create(emit, LLVM::LLVMArrayType::get(emit.getI8Type(), 0),
                                       /*isConstant=*/false, LLVM::Linkage::External, "shared_memory",
                                       Attribute(), kSlotAlignment, kSharedSpace);
  const Signature &signature = state.signature;
  auto function = LLVM::LLVMFuncOp::create(
      emit, signature.name, LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(emit.getContext()), {}));
  function->setAttr("nvvm.kernel", emit.getUnitAttr());
  // Without both bounds the assembler cannot tell the registers at entry, and ignores setmaxnreg.
  function->setAttr("nvvm.maxntid", emit.getDenseI32ArrayAttr({signature.threads, 1, 1}));
  function->setAttr("nvvm.minctasm", emit.getI32IntegerAttr(signature.blocksPerSm));
  if (signature.cluster > 1)
    function->setAttr("nvvm.cluster_dim", emit.getDenseI32ArrayAttr({signature.cluster, 1, 1}));
  addParameters(emit, state, function);
  state.sharedBase =
      LLVM::PtrToIntOp::create(emit, emit.getI32Type(), LLVM::AddressOfOp::create(emit, shared));
  return function;
}

void setUp(Instructions &emit, KernelState &state, Value warp) {
  const Signature &signature = state.signature;
  if (state.kernel.getOps<RingOp>().empty() && signature.cluster == 1 && state.kernel.getTeams() == 1 &&
      !holds<TicketsOp>(state.kernel) && !TensorMemoryMap::of(state.kernel))
    return;
  emit.inOneThread(warp, [&] { initBarriers(emit, state); });
  emit.when(emit.equals(warp, 1), [&] {
    for (const Value map : state.tensorMaps)
      emit.prefetchTensorMap(map);
  });
  allocateTensorMemory(emit, state, warp);
  if (signature.cluster > 1)
    emit.syncCluster();
  else
    emit.sync(emit.i32(0), signature.threads);
  findTensorMemory(emit, state);
}

/// Whether threads copy a matrix, rather than a few scales, in narrow pieces. Each piece's address takes
/// registers.
bool copiesPiecemeal(KernelOp kernel) {
  constexpr int64_t kFewPieces = 256;
  return anyWithin<WindowOp>(kernel, [](WindowOp window) {
    const int64_t width = vectorWidth(window);
    return llvm::any_of(window->getUsers(), llvm::IsaPred<FillOp>) &&
           fetchStrategyOf(window)->completion() == Completion::ThreadCopies && !elementOf(window).isF32() &&
           width * elementBytes(window.getType()) < kVectorBytes &&
           product(shapeOf(window)) > kFewPieces * width;
  });
}

/// Registers per thread of the producers and of the consumers, if moving some to the consumers gains
/// anything.
std::optional<std::pair<int64_t, int64_t>> registerLimits(KernelState &state) {
  const int64_t groups = state.signature.threads / kWarpgroup, atEntry = state.registersAtEntry();
  const int64_t producer = copiesPiecemeal(state.kernel)                             ? 120
                           : llvm::any_of(state.kernel.getOps<RingOp>(), isGathered) ? state.gatherRegisters
                                                                                     : 40;
  const int64_t consumer = std::min(kMostRegisters, ((atEntry * groups) - producer) / (groups - 1) / 8 * 8);
  return consumer > atEntry && targetOf(state.kernel).setmaxnreg
             ? std::optional(std::pair(producer, consumer))
             : std::nullopt;
}

/// Whether a block may get a signal that it never waits for. It must not exit before that has come.
bool signalsPeersUnasked(KernelOp kernel) {
  return llvm::any_of(kernel.getOps<RingOp>(), [](RingOp ring) { return ring.getMulticast(); }) ||
         (kernel.getCluster() > 1 && holds<TicketsOp>(kernel));
}

LogicalResult lowerRoles(Instructions &emit, KernelState &state, Value thread, Value warp) {
  const SmallVector<RoleOp> roles(state.kernel.getOps<RoleOp>());
  if (roles.size() == 1)
    return RoleLowering(emit, state, roles[0], thread, warp).run();

  const auto limits = registerLimits(state);
  const Value consumes = emit.below(warp, emit.i32((state.signature.threads - kWarpgroup) / kWarp));
  auto branch = scf::IfOp::create(emit, consumes, /*withElseRegion=*/true);
  const OpBuilder::InsertionGuard guard(emit);
  emit.setInsertionPointToStart(branch.thenBlock());
  if (limits)
    emit.setRegisterLimit(limits->second, /*raise=*/true);
  bool lowered = succeeded(RoleLowering(emit, state, roles[0], thread, warp).run());

  emit.setInsertionPointToStart(branch.elseBlock());
  if (limits)
    emit.setRegisterLimit(limits->first, /*raise=*/false);
  for (RoleOp role : llvm::drop_begin(roles)) {
    const Value inRole = emit.add(warp, -role.getFirstAttr().getInt() / kWarp);
    emit.when(emit.below(inRole, emit.i32(role.getThreadsAttr().getInt() / kWarp)),
              [&] { lowered = lowered && succeeded(RoleLowering(emit, state, role, thread, warp).run()); });
  }
  return success(lowered);
}

} // namespace

Signature declaredSignature(KernelOp kernel) {
  Signature signature;
  signature.name = kernel.getKernelName();
  signature.cluster = static_cast<int>(kernel.getCluster());
  signature.blocksPerSm = static_cast<int>(kernel.getBlocksPerSm());
  for (auto [i, value, name] : llvm::enumerate(kernel.getBody()->getArguments(), kernel.getNames())) {
    Signature::Argument &argument = signature.arguments.emplace_back();
    argument.name = cast<StringAttr>(name).str();
    argument.dtype = dtypeOf(value.getType());
    argument.written = isWritten(value);
    for (const int64_t extent : shapeOf(value))
      argument.shape.push_back(ShapedType::isDynamic(extent) ? Signature::kRunTimeExtent : extent);
    if (const ArrayAttr extents = kernel.getExtentsAttr())
      for (const StringRef extent : cast<ArrayAttr>(extents[i]).getAsValueRange<StringAttr>())
        argument.extentNames.emplace_back(extent);
  }
  return signature;
}

FailureOr<Signature> lowerToNvvm(KernelOp kernel, const Options &options) {
  kernel.getContext()->loadDialect<LLVM::LLVMDialect, NVVM::NVVMDialect>();
  KernelState state;
  state.kernel = kernel;
  state.watchdog = options.watchdog;
  state.gatherRegisters = options.gatherRegisters;
  Signature &signature = state.signature = declaredSignature(kernel);
  signature.sharedBytes = static_cast<int>(kernel.getSharedBytes());
  signature.threads = static_cast<int>(kWarpgroup * ((kernel.getWarpgroups() * kernel.getTeams()) +
                                                     (kernel.getOps<RingOp>().empty() ? 0 : 1)));
  signature.startsEarly = startsEarly(kernel) && targetOf(kernel).dependentLaunch;
  addTensorMaps(kernel, signature);

  Instructions emit(kernel, targetOf(kernel));
  declareFunction(emit, state);
  const Value thread = emit.threadIndex(signature.threads), warp = emit.uniform(emit.div(thread, kWarp));
  setUp(emit, state, warp);
  if (failed(lowerRoles(emit, state, thread, warp)))
    return failure();
  freeTensorMemory(emit, state, warp);
  if (signalsPeersUnasked(kernel))
    emit.syncCluster();
  LLVM::ReturnOp::create(emit, ValueRange());
  kernel.erase();
  return Signature(signature);
}

} // namespace moejit::compiler
