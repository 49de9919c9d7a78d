// Dependent launch, in kernels that follow one which writes `earlier`.

#include "runtime/jit/program.h"
#include "tests/simulator/chain.h"
#include "tests/simulator/harness.h"

namespace moejit::tests {
namespace {

/// Runs a kernel twice, so that the second launch's `earlier` is the first one's `out`.
auto chaining(const std::string &body) {
  return [=] {
    const simulator::Scope simulated;
    const auto source = std::make_shared<const compiler::Template>(
        "case.tile",
        "Rows = Tensor[i32, 4, 128]\n@kernel\ndef case(fixed: Rows, earlier: Rows, out: Rows):\n" + body);
    const auto program = runtime::tileProgram(source, {}, compiler::kHopper);
    std::array<Words, 3> memory{Words(512), Words(512), Words(512)};
    auto tensor = [&](int i) { return Tensor(memory.at(i).data(), DType::I32, {4, 128}, kCpu); };
    const simulator::Chain chain;
    for (const int earlier : {1, 2})
      program->on(kCpu).run(std::array<KernelArgument, 3>{tensor(0), tensor(earlier), tensor(3 - earlier)}, 1,
                            nullptr);
  };
}

const auto kReadsEarly = fails("before griddepcontrol.wait, but an earlier launch writes it as out of case");

TEST(DependentLaunch, ConsumersReadOnlyFixedTensorsBeforeTheWait) {
  EXPECT_NO_THROW(chaining(" v = load(fixed)\n store(awaited(out), v)")());
  EXPECT_THAT(chaining(" v = load(earlier)\n store(awaited(out), v)"), kReadsEarly);
  EXPECT_NO_THROW(chaining(" v = load(awaited(earlier))\n store(awaited(out), v)")());
}

TEST(DependentLaunch, AKernelThatAwaitsNothingStartsLate) {
  EXPECT_NO_THROW(chaining(" store(out, load(earlier))")());
}

TEST(DependentLaunch, EachProducerWaitsForWhatItReadsThroughAwaited) {
  // By TMA, by cp.async, and as the index of another tensor's fetch.
  for (const std::string window : {"{}[0]", "{}[0, 127 - span(0, 128)]", "fixed[load({}[0, 0])]"}) {
    auto fetching = [&](const std::string &tensor) {
      return chaining(
          fmt::format(" v = fetch(ring(), fixed[0]) + fetch(ring(), {})\n store(awaited(out)[0], v)",
                      fmt::format(fmt::runtime(window), tensor)));
    };
    EXPECT_NO_THROW(fetching("awaited(earlier)")()) << window;
    EXPECT_THAT(fetching("earlier"), kReadsEarly) << window;
  }
}

TEST(DependentLaunch, ABlockWaitsEvenIfItSkipsItsAwaited) {
  EXPECT_NO_THROW(chaining(" if program_id() > 0:\n  store(awaited(out), 1)")());
}

/// Runs two launches that start early, behind one that writes `in`. Each may write `out`, which is the same
/// tensor in both unless `ownOutputs`.
auto following(const std::string &first, const std::string &second, bool ownOutputs = false) {
  return [=] {
    std::array<int, 3> words{};
    auto word = [&](int i) { return Tensor(&words.at(i), DType::I32, {1}, kCpu); };
    const Tensor in = word(0);
    const compiler::Signature signature{
        .name = "probe",
        .arguments = {{"in", DType::I32, {1}, {""}, 4, false}, {"out", DType::I32, {1}, {""}, 4, true}},
        .tensorMaps = {},
        .threads = 1,
        .startsEarly = true};
    simulator::Chain chain;
    chain.addWritten("in", in);
    for (const auto &[body, out] : {std::pair(first, word(1)), {second, word(ownOutputs ? 2 : 1)}})
      simulator::load(kernelAround(body), signature)->run(std::array<KernelArgument, 2>{in, out}, 1, nullptr);
  };
}

const std::string kWait = "griddepcontrol.wait;", kAllow = "griddepcontrol.launch_dependents;",
                  kFence = "fence.sc.gpu;";

TEST(DependentLaunch, AGridWaitsBeforeItWritesOrEnds) {
  EXPECT_THAT(following("st.global.b32 [%out], 1;" + kWait, kWait), fails("a write comes before"));
  EXPECT_THAT(following(kAllow, kWait), fails("ends without griddepcontrol.wait"));
}

TEST(DependentLaunch, TwoFencesHandOverWhatALaunchWaitedFor) {
  const std::string handOver = kWait + kFence + kAllow, read = "ld.global.b32 %r0, [%in];" + kWait;
  const auto readsEarly = fails("a read comes before");
  EXPECT_NO_THROW(following(handOver, kFence + read)());
  EXPECT_THAT(following(handOver, read), readsEarly);
  EXPECT_THAT(following(handOver, "fence.sc.cta;" + read), readsEarly);
  EXPECT_THAT(following(kWait + kAllow + kFence, kFence + read), readsEarly);
  EXPECT_THAT(following(kFence + kWait + kAllow, kFence + read), readsEarly);
  EXPECT_THAT(following(handOver, kFence + "ld.global.b32 %r0, [%out];" + kWait), readsEarly);
}

TEST(DependentLaunch, AfterAHandOverAGridMayWriteWhatThePreviousOneLeavesAlone) {
  const std::string handOver = kWait + kFence + kAllow, write = "st.global.b32 [%out], 1;" + kWait;
  const auto writesEarly = fails("a write comes before");
  EXPECT_NO_THROW(following(handOver, kFence + write, true)());
  EXPECT_THAT(following(handOver, kFence + write), writesEarly);
  EXPECT_THAT(following(handOver, write, true), writesEarly);
  EXPECT_THAT(following(kWait + kAllow, kFence + write, true), writesEarly);
}

} // namespace
} // namespace moejit::tests
