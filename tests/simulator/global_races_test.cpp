// Races in global memory: in PTX that deserves a report, and in kernels that lack a barrier.

#include "runtime/jit/program.h"
#include "tests/simulator/harness.h"

namespace moejit::tests {
namespace {

auto running(const std::string &body, int threads, int programs = 1) {
  return [=] { simulate(body, {0}, 64, threads, programs); };
}

TEST(GlobalRaces, AreReportedBetweenThreads) {
  const std::string own = "st.global.b32 [%to], %t;", read = "ld.global.b32 %r0, [%to + 4];",
                    write = "st.global.b32 [%to + 4], %t;", barrier = "bar.sync 0;";
  EXPECT_THAT(running(own + read, 32),
              fails("race: nothing orders the read of out + 4 after the write in PTX line 9"));
  EXPECT_THAT(running(read + own, 32), fails("the write of out + 4 after the read"));
  EXPECT_THAT(running(own + write, 32), fails("the write of out + 4 after the write"));
  EXPECT_NO_THROW(running(own + barrier + read + barrier + own + barrier + write, 32)());
}

TEST(GlobalRaces, NeedACommonByte) {
  EXPECT_NO_THROW(running("mad.wide.u32 %d0, %t, 1, %out; st.global.b8 [%d0], %t;", 32)());
  EXPECT_THAT(running("st.global.b32 [%out], 1;", 2), fails("race"));
}

TEST(GlobalRaces, AreReportedBetweenBlocks) {
  EXPECT_THAT(running("bar.sync 0; st.global.b32 [%to], %t; bar.sync 0;", 32, 2),
              fails("of another program"));
  EXPECT_NO_THROW(running("atom.global.add.u32 %r0, [%out], 1;", 32, 2)());
  EXPECT_THAT(running("atom.global.add.u32 %r0, [%out], 1; ld.global.b32 %r0, [%out];", 1, 2), fails("race"));
}

TEST(GlobalRaces, AreRuledOutOnlyByAReleaseAndAnAcquire) {
  // Each thread stores a word, and the last block to count itself reads those of the first.
  auto lastReads = [](const std::string &before, const std::string &semantics) {
    return running(R"(mov.u32 %r1, %ctaid.x; mad.wide.u32 %d0, %r1, 16, %to; st.global.b32 [%d0 + 16], %t;)" +
                       before + "setp.eq.u32 %p0, %t, 0; @!%p0 ret; atom" + semantics +
                       R"(.gpu.global.add.u32 %r0, [%out], 1; setp.eq.u32 %p0, %r0, 0; @%p0 ret;
        mad.wide.s32 %d0, %r1, -16, %out; ld.global.v2.b32 {%r2, %r3}, [%d0 + 32];)",
                   2, 2);
  };
  const std::string barrier = "bar.warp.sync 3;";
  EXPECT_NO_THROW(lastReads(barrier, ".acq_rel")());
  EXPECT_THAT(lastReads("", ".acq_rel"), fails("of another program"));
  for (const std::string semantics : {"", ".relaxed", ".acquire", ".release"})
    EXPECT_THAT(lastReads(barrier, semantics), fails("of another program")) << semantics;
}

TEST(GlobalRaces, IncludeTheSourceOfACopyInFlight) {
  const std::string copy = "cp.async.ca.shared.global [%s], [%out], 4;", store = "st.global.b32 [%out], 1;",
                    wait = "cp.async.wait_all;";
  EXPECT_THAT(running(copy + store + wait, 1), fails("the write of out + 0 after the read"));
  EXPECT_NO_THROW(running(copy + wait + store, 1)());
}

/// Runs a template's code for separate arguments, but on one vector as both.
auto runningInPlace(const std::string &body) {
  return [=] {
    const simulator::Scope simulated;
    const auto source = std::make_shared<const compiler::Template>(
        "case.tile", "@kernel\ndef case(x: Tensor[f32, 1024], out: Tensor[f32, 1024]):\n" + body);
    std::vector<float> memory(1024);
    const Tensor both(memory.data(), DType::F32, {1024}, kCpu);
    runtime::tileProgram(source, {}, compiler::kHopper)
        ->on(kCpu)
        .run(std::array<KernelArgument, 2>{both, both}, 1, nullptr);
  };
}

TEST(GlobalRaces, AreReportedInALoopThatAppendsWithoutABarrier) {
  const std::string loop = " for i in range(3):\n  store(out[span(i * 100, 512)], f32(i)";
  EXPECT_NO_THROW(runningInPlace(loop + ")")());
  EXPECT_THAT(runningInPlace(loop + ", unique=True)"), fails("race: nothing orders the write of out"));
}

TEST(GlobalRaces, AreReportedBetweenTwoArguments) {
  EXPECT_THAT(runningInPlace(" store(out, load(x[1023 - span(0, 1024)]))"), fails("race"));
  EXPECT_NO_THROW(runningInPlace(" store(out, shared(load(x[1023 - span(0, 1024)])))")());
}

TEST(GlobalRaces, IncludeTheSourceOfABox) {
  const std::string fetch = " ahead = fetch(ring(), x[span(0, 256)])\n", store = " store(out, 1.0)\n";
  EXPECT_THAT(runningInPlace(store + fetch), fails("race"));
  EXPECT_NO_THROW(runningInPlace(fetch + store)());
}

} // namespace
} // namespace moejit::tests
