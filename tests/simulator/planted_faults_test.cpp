// Mistakes that the compiler could make with tensor memory, planted in the PTX that it makes.

#include "compiler/floats.h"
#include "runtime/jit/program.h"
#include "tests/simulator/harness.h"

#include <regex>

namespace moejit::tests {
namespace {

constexpr int kTiles = 6, kRows = 128, kColumns = 128, kDepth = 256;

/// More tiles than the ring of products has slots, and more steps than the ring of operands.
constexpr auto kSource = R"(
FROM_REGISTERS = parameter()

@kernel
def case(x: Tensor[bf16, 6, 128, 256], w: Tensor[bf16, 128, 256], out: Tensor[f32, 6, 128, 128]):
    slots = ring(2)
    for tile in persistent(6):
        total = zeros(f32, 128, 128)
        for start in range(0, 256, 64):
            a, b = fetch(slots, x[tile, whole, span(start, 64)], w[whole, span(start, 64)])
            total = dot(bf16(f32(a)) * 1.0 if FROM_REGISTERS else a, b, total)
        store(out[tile], total)
)";

int valueAt(size_t index) { return static_cast<int>(index * 7 % 11) - 5; }

std::vector<std::uint16_t> operandOf(int rows) {
  std::vector<std::uint16_t> bits(static_cast<size_t>(rows) * kDepth);
  for (size_t i = 0; i < bits.size(); ++i)
    bits[i] = compiler::encodeFloat(DType::BF16, static_cast<float>(valueAt(i)));
  return bits;
}

/// Its parameter says whether the threads pass the left operand on, so that they start the products
/// themselves.
class PlantedFaults : public testing::TestWithParam<bool> {
protected:
  void SetUp() override {
    const auto source = std::make_shared<const compiler::Template>(
        "case.tile", kSource, [](const std::string &) { return std::string(); });
    signature =
        runtime::tileProgram(source, {{"FROM_REGISTERS", GetParam()}}, compiler::targetNamed("sm_100a"))
            ->compile(
                [&](std::string_view suffix, std::string_view text) { ptx = suffix == "ptx" ? text : ptx; })
            .signature;
  }

  std::string with(const std::string &from, const std::string &to) const {
    const std::string changed = std::regex_replace(ptx, std::regex(from), to);
    EXPECT_NE(changed, ptx) << "the PTX has no " << from;
    return changed;
  }

  bool isExact(const std::string &text) const {
    std::vector<std::uint16_t> x = operandOf(kTiles * kRows), w = operandOf(kColumns);
    std::vector<float> out(size_t{kTiles} * kRows * kColumns);
    const std::array<KernelArgument, 3> arguments{
        Tensor(x.data(), DType::BF16, {kTiles, kRows, kDepth}, kCpu),
        Tensor(w.data(), DType::BF16, {kColumns, kDepth}, kCpu),
        Tensor(out.data(), DType::F32, {kTiles, kRows, kColumns}, kCpu)};
    simulator::load(text, signature)->run(arguments, 1, nullptr);
    for (size_t i = 0; i < out.size(); ++i) {
      int sum = 0;
      for (size_t k = 0; k < kDepth; ++k)
        sum += valueAt((i / kColumns * kDepth) + k) * valueAt((i % kColumns * kDepth) + k);
      if (out[i] != static_cast<float>(sum))
        return false;
    }
    return true;
  }

  auto running(const std::string &from, const std::string &to = "") const {
    return [this, text = with(from, to)] { isExact(text); };
  }

  std::string ptx;
  compiler::Signature signature;
};

TEST_P(PlantedFaults, AreAbsentFromWhatTheCompilerMakes) { EXPECT_TRUE(isExact(ptx)); }

TEST_P(PlantedFaults, MissingFence) {
  EXPECT_THAT(running("tcgen05.fence::after_thread_sync;"), fails("race"));
  EXPECT_THAT(running("tcgen05.fence::before_thread_sync;"), fails("race"));
}

TEST_P(PlantedFaults, MissingWait) {
  EXPECT_THROW(running("tcgen05.wait::ld.sync.aligned;")(), Error);
  if (GetParam()) {
    EXPECT_THAT(running("tcgen05.wait::st.sync.aligned;"), fails("race"));
  }
}

TEST_P(PlantedFaults, WrongBitInTheInstructionDescriptor) {
  constexpr std::uint32_t kDescriptor = 0x08200490, kReserved = 1 << 6, kBf16 = 1 << 7 | 1 << 10,
                          kNegate = 1 << 13;
  auto flipping = [&](std::uint32_t bits) {
    return with(std::to_string(kDescriptor), std::to_string(kDescriptor ^ bits));
  };
  EXPECT_THAT([&] { isExact(flipping(kReserved)); }, fails("the instruction descriptor"));
  EXPECT_FALSE(isExact(flipping(kNegate)));
  EXPECT_FALSE(isExact(flipping(kBf16)));
}

// A plain arrival does not wait for the products.
TEST_P(PlantedFaults, EarlyRelease) {
  EXPECT_THAT(running(R"(tcgen05\.commit\S* (\[.*\]);)", "mbarrier.arrive.shared.b64 _, $1;"), fails("race"));
}

TEST_P(PlantedFaults, ColumnsThatAreNeverFreed) {
  EXPECT_THAT(running(R"(tcgen05\.dealloc[^;]*;)"), fails("tensor memory"));
}

INSTANTIATE_TEST_SUITE_P(Tcgen05, PlantedFaults, testing::Bool());

} // namespace
} // namespace moejit::tests
