#include "compiler/lowering/instructions.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

#include <fmt/format.h>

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

/// "{$first, ...}"
std::string operandList(size_t first, size_t count) {
  return fmt::format("{{${}}}", fmt::join(llvm::to_vector(llvm::seq(first, first + count)), ", $"));
}

std::string accessType(size_t bits) {
  return bits > 32 ? fmt::format("v{}.b32", bits / 32) : fmt::format("b{}", bits);
}

} // namespace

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

Value Instructions::elect() { return NVVM::ElectSyncOp::create(*this, getI1Type(), Value()); }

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
  NVVM::GriddepcontrolOp::create(*this, NVVM::GridDepActionKind::wait);
}

void Instructions::allowNextLaunch() {
  NVVM::GriddepcontrolOp::create(*this, NVVM::GridDepActionKind::launch_dependents);
}

void Instructions::initBarrier(Offset barrier, int64_t arrivals) {
  NVVM::MBarrierInitOp::create(*this, sharedPointer(barrier), i32(arrivals), Value());
}

void Instructions::publishBarriers() { NVVM::FenceMbarrierInitOp::create(*this); }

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

void Instructions::arriveAfterCopies(Offset barrier) {
  ptx("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [$0];", flatten(barrier));
}

void Instructions::wait(Offset barrier, Value parity, bool watchdog, bool acrossCluster) {
  const std::string attempt =
      fmt::format("mbarrier.try_wait.parity.acquire.{}.shared::cta.b64 done, [$0], $1;",
                  acrossCluster ? "cluster" : "cta");
  const std::string text =
      watchdog ? fmt::format("{{ .reg .pred done, late; .reg .b64 start, now; mov.u64 start, %globaltimer;\n"
                             "again: mov.u64 now, %globaltimer; sub.u64 now, now, start;\n"
                             "setp.gt.u64 late, now, {}; @late trap; {} @!done bra again; }}",
                             kWatchdogNanoseconds, attempt)
               : fmt::format("{{ .reg .pred done;\nagain: {} @!done bra again; }}", attempt);
  ptx(text, {flatten(barrier), parity});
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

void Instructions::copyAsync(Offset to, Value from, int64_t bytes, Value predicate) {
  // Only 16-byte copies can bypass L1.
  ptx(fmt::format(
          "{{ .reg .pred skip; not.pred skip, $2; cp.async.{}.shared.global [$0 + {}], [$1], {}, skip; }}",
          bytes == 16 ? "cg" : "ca", to.constant, bytes),
      {to.base, from, orTrue(predicate)});
}

void Instructions::awaitCopies() { ptx("cp.async.wait_all;", {}); }

void Instructions::prefetchTensorMap(Value map) { ptx("prefetch.tensormap [$0];", map); }

void Instructions::copyBox(Offset to, Value map, ArrayRef<Value> coordinates, Offset barrier,
                           bool evictFirst) {
  Registers operands{flatten(to), map, flatten(barrier)};
  llvm::append_range(operands, coordinates);
  const auto [hint, policy] = addEvictFirst(operands, evictFirst);
  ptx(fmt::format("cp.async.bulk.tensor.{}d.shared::cluster.global.mbarrier::complete_tx::bytes{} [$0], [$1, "
                  "{}], [$2]{};",
                  coordinates.size(), hint, operandList(3, coordinates.size()), policy),
      operands);
}

void Instructions::storeAtPeer(Offset address, Value value, Offset barrier, Value rank) {
  ptx("{ .reg .b32 to, done; mapa.shared::cluster.u32 to, $0, $3; mapa.shared::cluster.u32 done, $2, $3;\n"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [to], $1, [done]; }",
      {flatten(address), value, flatten(barrier), rank});
}

void Instructions::storeMatrices(Offset row, ArrayRef<Value> words, bool transposed) {
  NVVM::StMatrixOp::create(*this, sharedPointer(row), words,
                           transposed ? NVVM::MMALayout::col : NVVM::MMALayout::row,
                           NVVM::LdStMatrixShapeAttr::get(context, 8, 8), NVVM::LdStMatrixEltType::B16);
}

void Instructions::fenceAsyncProxy() {
  NVVM::FenceProxyOp::create(*this, NVVM::ProxyKind::async_shared,
                             NVVM::SharedSpaceAttr::get(context, NVVM::SharedSpace::shared_cta));
}

Registers Instructions::toE4m3(Value low, Value high) {
  return unpack(ptx("cvt.rn.satfinite.e4m3x2.f32 $0, $1, $2;", {high, low}, getI16Type(), 0, true),
                getI8Type());
}

Registers Instructions::fromE4m3(Value low, Value high) {
  const Registers halves = ptx("cvt.rn.f16x2.e4m3x2 $0, $1;", pack({low, high}), getI32Type(), 0, true);
  return llvm::map_to_vector(unpack(halves, getF16Type()), [&](Value half) -> Value {
    return arith::ExtFOp::create(*this, getF32Type(), half);
  });
}

Value Instructions::callPure(StringRef intrinsic, ArrayRef<Value> operands) {
  return LLVM::CallIntrinsicOp::create(*this, operands[0].getType(), getStringAttr(intrinsic), operands)
      .getResult(0);
}

Value Instructions::toInteger(Value value, Type type) {
  return LLVM::CallIntrinsicOp::create(*this, type, getStringAttr("llvm.fptosi.sat"), value).getResult(0);
}

Registers Instructions::pin(ArrayRef<Value> values) {
  return values.empty() ? Registers()
                        : ptx("", values, llvm::to_vector(ValueRange(values).getTypes()), values.size());
}

Value Instructions::copy(Value value) { return ptx("mov.b32 $0, $1;", value, value.getType())[0]; }

void Instructions::mmaFence() { NVVM::WgmmaFenceAlignedOp::create(*this); }

Registers Instructions::mma(Type element, int64_t columns, ArrayRef<MmaStep> steps, ArrayRef<Value> initial,
                            bool overwrites) {
  const bool wide = element.getIntOrFloatBitWidth() == 16;
  const size_t results = columns / 2;
  const char *narrowOrHalf = wide ? "f16" : "e4m3";
  const std::string opcode =
      fmt::format("wgmma.mma_async.sync.aligned.m64n{0}k{1}.f32.{2}.{2} {3}", columns, wide ? 16 : 32,
                  element.isBF16() ? "bf16" : narrowOrHalf, operandList(0, results));
  Registers operands(initial);
  auto nextOperand = [&] { return results + operands.size() - initial.size(); };
  std::string accumulates = overwrites ? "0" : "1", text;
  if (overwrites && !initial.empty()) {
    // False, but the assembler must not know, or it would take other registers.
    accumulates = fmt::format("${}", nextOperand());
    operands.push_back(
        ptx("{ .reg .b32 z; mov.u32 z, %nctaid.z; setp.gt.u32 $0, z, 1; }", {}, getI1Type(), 0, true)[0]);
  }
  for (const MmaStep &step : steps) {
    const size_t first = nextOperand(), count = step.left.size();
    // Last come the signs of both operands and, for 16-bit ones in shared memory, whether each is transposed.
    const char *transposes = count == 1 ? ", 0, 0" : ", 0";
    text += fmt::format("{}, {}, ${}, {}, 1, 1{};\n", opcode,
                        count == 1 ? fmt::format("${}", first) : operandList(first, count), first + count,
                        std::exchange(accumulates, "1"), wide ? transposes : "");
    operands.append(step.left);
    operands.push_back(step.right);
  }
  return ptx(text, operands, SmallVector<Type>(results, getF32Type()), initial.size());
}

void Instructions::mmaCommit() { NVVM::WgmmaGroupSyncAlignedOp::create(*this); }

Registers Instructions::mmaWait(ArrayRef<Value> accumulators, int64_t pending) {
  // NVVM's wait takes no operands, so LLVM would move uses of the accumulators above it.
  return ptx(fmt::format("wgmma.wait_group.sync.aligned {};", pending), accumulators,
             SmallVector<Type>(accumulators.size(), getF32Type()), accumulators.size());
}

} // namespace moejit::compiler
