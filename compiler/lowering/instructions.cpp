#include "compiler/lowering/instructions.h"

#include "compiler/lowering/e4m3.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

#include <fmt/ranges.h>

using namespace mlir;

namespace moejit::compiler {
namespace {

constexpr int64_t kWatchdogNanoseconds = 2'000'000'000;

const char *constraintOf(Type type) {
  if (type.isF32())
    return "f";
  const unsigned bits = type.isInteger() ? type.getIntOrFloatBitWidth() : 64;
  return bits == 1 ? "b" : bits == 16 ? "h" : bits == 32 ? "r" : "l";
}

std::string accessType(size_t bits) {
  return bits > 32 ? fmt::format("v{}.b32", bits / 32) : fmt::format("b{}", bits);
}

/// Repeats an attempt until it sets `done`. With `watchdog`, traps rather than go on for seconds.
std::string untilDone(const std::string &attempt, bool watchdog) {
  if (!watchdog)
    return fmt::format("{{ .reg .pred done;\nagain: {} @!done bra again; }}", attempt);
  return fmt::format("{{ .reg .pred done, late; .reg .b64 start, now; mov.u64 start, %globaltimer;\n"
                     "again: mov.u64 now, %globaltimer; sub.u64 now, now, start;\n"
                     "setp.gt.u64 late, now, {}; @late trap; {} @!done bra again; }}",
                     kWatchdogNanoseconds, attempt);
}

} // namespace

std::string operandList(size_t first, size_t count) {
  return fmt::format("{{${}}}", fmt::join(llvm::to_vector(llvm::seq(first, first + count)), ", $"));
}

Registers Instructions::ptx(StringRef text, ArrayRef<Value> operands, ArrayRef<Type> results, size_t tied,
                            bool pure) {
  SmallVector<std::string> constraints;
  for (const Type type : results)
    constraints.push_back(fmt::format("={}", constraintOf(type)));
  // LLVM numbers tied operands like all others, so they go last, where the text need not count them.
  SmallVector<Value> inputs(operands.drop_front(tied));
  for (const Value input : inputs)
    constraints.emplace_back(constraintOf(input.getType()));
  for (size_t i = 0; i < tied; ++i) {
    inputs.push_back(operands[i]);
    constraints.push_back(std::to_string(i));
  }
  if (!pure)
    constraints.emplace_back("~{memory}");

  const Type type = results.size() > 1 ? LLVM::LLVMStructType::getLiteral(context, results)
                    : results.empty()  ? Type()
                                       : results[0];
  auto op = LLVM::InlineAsmOp::create(*this, type, inputs, text, llvm::join(constraints, ","), !pure,
                                      /*is_align_stack=*/false, LLVM::TailCallKind::None, nullptr, nullptr);
  if (results.size() <= 1)
    return Registers(op->getResults());
  return llvm::map_to_vector(llvm::seq(std::ssize(results)), [&](int64_t i) -> Value {
    return LLVM::ExtractValueOp::create(*this, op.getRes(), i);
  });
}

Value Instructions::orTrue(Value predicate) {
  return predicate ? predicate : arith::ConstantIntOp::create(*this, 1, 1);
}

std::pair<std::string, std::string> Instructions::addEvictFirst(Registers &operands, bool wanted) {
  if (!wanted)
    return {};
  operands.append(ptx("createpolicy.fractional.L2::evict_first.b64 $0;", {}, getI64Type(), 0, true));
  return {".L2::cache_hint", fmt::format(", ${}", operands.size() - 1)};
}

Value Instructions::threadIndex(int64_t threads) {
  return NVVM::ThreadIdXOp::create(*this, getI32Type(),
                                   LLVM::ConstantRangeAttr::get(context, 32, 0, threads));
}

Value Instructions::programId(bool clustered) {
  return clustered ? Value(NVVM::ClusterIdXOp::create(*this, getI32Type()))
                   : NVVM::BlockIdXOp::create(*this, getI32Type());
}

Value Instructions::programCount(bool clustered) {
  return clustered ? Value(NVVM::ClusterDimXOp::create(*this, getI32Type()))
                   : NVVM::GridDimXOp::create(*this, getI32Type());
}

Value Instructions::clusterRank() { return NVVM::ClusterId::create(*this, getI32Type()); }

Value Instructions::uniform(Value value) {
  return NVVM::ShflOp::create(*this, value.getType(), i32(-1), value, i32(0), i32(31), NVVM::ShflKind::idx,
                              UnitAttr());
}

Value Instructions::shuffleXor(Value value, int64_t lanes) {
  return NVVM::ShflOp::create(*this, value.getType(), i32(-1), value, i32(lanes), i32(31),
                              NVVM::ShflKind::bfly, UnitAttr());
}

Value Instructions::reduceInWarp(tile::Combiner combiner, Value value) {
  return ptx(fmt::format("redux.sync.{}.s32 $0, $1, 0xffffffff;", stringifyCombiner(combiner).str()), value,
             getI32Type())[0];
}

Value Instructions::elect() {
  return target.elect ? NVVM::ElectSyncOp::create(*this, getI1Type(), Value())
                      : equals(NVVM::LaneIdOp::create(*this, getI32Type()), 0);
}

void Instructions::inOneThread(Value warp, function_ref<void()> body) {
  when(equals(warp, 0), [&] { when(elect(), body); });
}

void Instructions::syncWarp() { NVVM::SyncWarpOp::create(*this, i32(-1)); }

void Instructions::sync(Value barrier, int64_t threads) { ptx("bar.sync $0, $1;", {barrier, i32(threads)}); }

void Instructions::syncCluster() {
  NVVM::ClusterArriveOp::create(*this, UnitAttr());
  NVVM::ClusterWaitOp::create(*this, UnitAttr());
}

void Instructions::setRegisterLimit(int64_t registers, bool raise) {
  using Action = NVVM::SetMaxRegisterAction;
  NVVM::SetMaxRegisterOp::create(*this, registers, raise ? Action::increase : Action::decrease);
}

void Instructions::awaitPreviousLaunch() {
  if (target.dependentLaunch)
    NVVM::GriddepcontrolOp::create(*this, NVVM::GridDepActionKind::wait);
}

void Instructions::orderWithOtherLaunches(Value predicate) {
  if (target.dependentLaunch)
    ptx("@$0 fence.sc.gpu;", orTrue(predicate));
}

void Instructions::allowNextLaunch() {
  if (target.dependentLaunch)
    NVVM::GriddepcontrolOp::create(*this, NVVM::GridDepActionKind::launch_dependents);
}

void Instructions::initBarrier(Offset barrier, int64_t arrivals) {
  NVVM::MBarrierInitOp::create(*this, sharedPointer(barrier), i32(arrivals), Value());
}

void Instructions::publishBarriers() {
  if (target.clusters)
    NVVM::FenceMbarrierInitOp::create(*this);
}

void Instructions::arrive(Offset barrier, Value predicate) {
  ptx("@$1 mbarrier.arrive.shared::cta.b64 _, [$0];", {flatten(barrier), orTrue(predicate)});
}

void Instructions::arriveExpecting(Offset barrier, int64_t bytes) {
  ptx("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", {flatten(barrier), i32(bytes)});
}

void Instructions::arriveAtPeer(Offset barrier, Value rank) {
  ptx("{ .reg .b32 peer; mapa.shared::cluster.u32 peer, $0, $1;\n"
      "mbarrier.arrive.release.cluster.shared::cluster.b64 _, [peer]; }",
      {flatten(barrier), rank});
}

void Instructions::signalPeer(Offset barrier, Value rank, Value predicate, int64_t bytes) {
  ptx(fmt::format("{{ .reg .b32 peer; mapa.shared::cluster.u32 peer, $0, $1;\n"
                  "@$2 mbarrier.arrive{}.shared::cluster.b64 _, [peer]{}; }}",
                  bytes > 0 ? ".expect_tx" : "", bytes > 0 ? fmt::format(", {}", bytes) : ""),
      {flatten(barrier), rank, orTrue(predicate)});
}

void Instructions::arriveAfterCopies(Offset barrier, bool andStores) {
  // Only a plain arrival publishes stores. Without `noinc`, the copies' arrival does not count.
  ptx(fmt::format("cp.async.mbarrier.arrive{}.shared::cta.b64 [$0];", andStores ? "" : ".noinc"),
      flatten(barrier));
  if (andStores)
    arrive(barrier, nullptr);
}

void Instructions::wait(Offset barrier, Value parity, bool watchdog, bool acrossCluster) {
  const std::string attempt =
      target.tryWait ? fmt::format("mbarrier.try_wait.parity.acquire.{}.shared::cta.b64 done, [$0], $1;",
                                   acrossCluster ? "cluster" : "cta")
                     // Without the nap, a waiting warp would take issue slots from those that work.
                     : "mbarrier.test_wait.parity.shared::cta.b64 done, [$0], $1; @!done nanosleep.u32 20;";
  ptx(untilDone(attempt, watchdog), {flatten(barrier), parity});
}

Registers Instructions::loadGlobal(Value pointer, Type element, int64_t count, Value predicate,
                                   bool evictFirst) {
  const size_t bits = count * element.getIntOrFloatBitWidth(), words = std::max<size_t>(1, bits / 32);
  const SmallVector<Type> types(words, getIntegerType(bits < 32 ? 16 : 32)); // PTX has no 8-bit register.
  Registers operands(words, zero(types[0]));
  operands.append({pointer, orTrue(predicate)});
  const auto [hint, policy] = addEvictFirst(operands, evictFirst);
  Registers loaded = ptx(fmt::format("@${} ld.global{}.{} {}, [${}]{};", words + 1, hint, accessType(bits),
                                     operandList(0, words), words, policy),
                         operands, types, words);
  if (bits == 8)
    loaded[0] = arith::TruncIOp::create(*this, getI8Type(), loaded[0]);
  return unpack(loaded, element);
}

void Instructions::storeGlobal(Value pointer, ArrayRef<Value> elements, Value predicate) {
  const size_t bits = elements.size() * elements[0].getType().getIntOrFloatBitWidth();
  Registers operands = pack(elements);
  const size_t words = operands.size();
  if (bits == 8)
    operands[0] = arith::ExtUIOp::create(*this, getI16Type(), operands[0]);
  operands.append({pointer, orTrue(predicate)});
  ptx(fmt::format("@${} st.global.{} [${}], {};", words + 1, accessType(bits), words, operandList(0, words)),
      operands);
}

Value Instructions::atomic(tile::Combiner combiner, Value pointer, Value value, Value predicate) {
  return ptx(
      fmt::format("@$3 atom.acq_rel.gpu.global.{}.s32 $0, [$1], $2;", stringifyCombiner(combiner).str()),
      {i32(0), pointer, value, orTrue(predicate)}, getI32Type(), 1)[0];
}

Value Instructions::countUpTo(Value pointer, Value last, Value predicate) {
  return ptx("@$3 atom.relaxed.gpu.global.inc.u32 $0, [$1], $2;", {last, pointer, last, orTrue(predicate)},
             getI32Type(), 1)[0];
}

void Instructions::prefetchTensorMap(Value map) { ptx("prefetch.tensormap [$0];", map); }

void Instructions::storeAtPeer(Offset address, Value value, Offset barrier, Value rank) {
  ptx("{ .reg .b32 to, done; mapa.shared::cluster.u32 to, $0, $3; mapa.shared::cluster.u32 done, $2, $3;\n"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [to], $1, [done]; }",
      {flatten(address), value, flatten(barrier), rank});
}

void Instructions::storeMatrices(Offset row, ArrayRef<Value> words, bool transposed) {
  NVVM::StMatrixOp::create(*this, sharedPointer(row), words,
                           transposed ? NVVM::MMALayout::col : NVVM::MMALayout::row,
                           NVVM::LdStMatrixShapeAttr::get(context, 8, 8), NVVM::LdStMatrixEltType::B16);
}

Registers Instructions::loadMatrices(Offset row, int64_t count, bool transposed) {
  return ptx(fmt::format("ldmatrix.sync.aligned.m8n8.x{0}{3}.shared.b16 {1}, [${0} + {2}];", count,
                         operandList(0, count), row.constant, transposed ? ".trans" : ""),
             row.base, SmallVector<Type>(count, getI32Type()));
}

void Instructions::fenceAsyncProxy() {
  NVVM::FenceProxyOp::create(*this, NVVM::ProxyKind::async_shared,
                             NVVM::SharedSpaceAttr::get(context, NVVM::SharedSpace::shared_cta));
}

Registers Instructions::toE4m3(Value low, Value high) {
  if (!target.fp8)
    return {narrowToE4m3(*this, low), narrowToE4m3(*this, high)};
  return unpack(ptx("cvt.rn.satfinite.e4m3x2.f32 $0, $1, $2;", {high, low}, getI16Type(), 0, true),
                getI8Type());
}

Registers Instructions::fromE4m3(Value low, Value high) {
  const Value halves = target.fp8
                           ? ptx("cvt.rn.f16x2.e4m3x2 $0, $1;", pack({low, high}), getI32Type(), 0, true)[0]
                           : widenE4m3(*this, pack({low, zero(getI8Type()), high, zero(getI8Type())})[0])[0];
  return llvm::map_to_vector(unpack(halves, getF16Type()), [&](Value half) -> Value {
    return arith::ExtFOp::create(*this, getF32Type(), half);
  });
}

Value Instructions::maskThen(Value value, Value mask, Value bits, bool flips) {
  return ptx(fmt::format("lop3.b32 $0, $1, $2, $3, {};", flips ? 0x6A : 0xEA), {value, mask, bits},
             getI32Type(), 0, true)[0];
}

Value Instructions::selectBits(Value mask, Value ifSet, Value ifClear) {
  return ptx("lop3.b32 $0, $1, $2, $3, 0xCA;", {mask, ifSet, ifClear}, getI32Type(), 0, true)[0];
}

Value Instructions::advanceByRows(Value pointer, Value index, Value stride) {
  return ptx("mad.wide.u32 $0, $1, $2, $3;", {index, stride, pointer}, pointer.getType(), 0, true)[0];
}

Value Instructions::callPure(StringRef intrinsic, ArrayRef<Value> operands) {
  return LLVM::CallIntrinsicOp::create(*this, operands[0].getType(), getStringAttr(intrinsic), operands)
      .getResult(0);
}

Value Instructions::toInteger(Value value, Type type) {
  return LLVM::CallIntrinsicOp::create(*this, type, getStringAttr("llvm.fptosi.sat"), value).getResult(0);
}

} // namespace moejit::compiler
