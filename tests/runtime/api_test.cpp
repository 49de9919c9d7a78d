// The public C++ API, on the interpreter.

#include "compiler/floats.h"
#include "moejit/moe.h"
#include "tests/support.h"
#include "tuner/testbed/buffer.h"

namespace moejit::tests {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;
using tuner::Buffer;

class Api : public testing::Test {
protected:
  static constexpr std::int64_t kTokens = 3, kWidth = 16;

  Api() {
    x.fillFloats(std::array{0.5F});
    w1.fillFloats(std::array{0.25F});
    w2.fillFloats(std::array{0.125F});
    weights.fillFloats(std::array{0.75F, 0.5F});
    ids.fill(std::as_bytes(std::span<const int>(std::array{1, 0})));
    arguments.hiddenStates = x.tensor();
    arguments.w1 = w1.tensor();
    arguments.w2 = w2.tensor();
    arguments.topkWeights = weights.tensor();
    arguments.topkIds = ids.tensor();
    arguments.out = out.tensor();
  }

  Buffer x{DType::BF16, {kTokens, kWidth}, kCpu}, out{DType::BF16, {kTokens, kWidth}, kCpu};
  Buffer w1{DType::BF16, {2, 2 * kWidth, kWidth}, kCpu}, w2{DType::BF16, {2, kWidth, kWidth}, kCpu};
  Buffer weights{DType::F32, {kTokens, 2}, kCpu}, ids{DType::I32, {kTokens, 2}, kCpu};
  MoeArguments arguments;
};

TEST_F(Api, RunsInAWorkspaceAtAnyAlignment) {
  const size_t bytes = workspaceBytes(arguments);
  std::vector<char> memory(bytes + 2, 'x');
  fusedExperts(arguments, &memory[1], bytes, nullptr);
  // Gate and up are both 2, so each of 16 intermediate values is 2 * silu(2).
  const double expected = 4 / (1 + std::exp(-2.0)) * 16 * 0.125 * (0.75 + 0.5);
  for (const std::uint16_t bits : out.readRows(0, kTokens))
    EXPECT_NEAR(compiler::decodeFloat(DType::BF16, bits), expected, expected / 128);
  EXPECT_EQ(memory.front(), 'x');
  EXPECT_EQ(memory.back(), 'x');
}

TEST_F(Api, RefusesAWorkspaceThatIsShortOrOverlaps) {
  const size_t bytes = workspaceBytes(arguments);
  std::vector<char> memory(bytes);
  EXPECT_THAT([&] { fusedExperts(arguments, memory.data(), bytes - 1, nullptr); },
              ThrowsMessage<ArgumentError>(HasSubstr("workspace must have")));
  EXPECT_THAT([&] { fusedExperts(arguments, arguments.w2.data, bytes, nullptr); },
              ThrowsMessage<ArgumentError>(HasSubstr("workspace overlaps")));
}

TEST_F(Api, RoutesAndRunsInOneCall) {
  const Buffer logits(DType::F32, {kTokens, 2}, kCpu);
  logits.fillFloats(std::array{0.0F, 1.0F});
  Router router;
  router.gatingOutput = logits.tensor();
  router.scalingFactor = 3;
  std::vector<char> memory(workspaceBytes(arguments));
  fusedMoe(arguments, router, memory.data(), memory.size(), nullptr);
  EXPECT_EQ(*static_cast<int *>(ids.tensor().data), 1);
  const double expected = 4 / (1 + std::exp(-2.0)) * 16 * 0.125 * 3;
  EXPECT_NEAR(compiler::decodeFloat(DType::BF16, out.readRows(2, 1)[0]), expected, expected / 128);
  router.sharedExperts = 1;
  EXPECT_THAT([&] { fusedMoe(arguments, router, memory.data(), memory.size(), nullptr); },
              ThrowsMessage<ArgumentError>(HasSubstr("gating_output must have 1 experts")));
}

TEST_F(Api, WorkspaceNeverShrinksAsTokensGrow) {
  size_t previous = 0;
  for (std::int64_t tokens = 0; tokens < 20000; ++tokens) {
    for (Tensor *tensor :
         {&arguments.hiddenStates, &arguments.out, &arguments.topkIds, &*arguments.topkWeights})
      tensor->shape[0] = tokens;
    const size_t bytes = workspaceBytes(arguments);
    ASSERT_GE(bytes, previous) << tokens;
    previous = bytes;
  }
}

} // namespace
} // namespace moejit::tests
