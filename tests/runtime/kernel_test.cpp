// Compiling and tuning a user's kernel through the C++ API, on the interpreter.

#include "moejit/kernel.h"
#include "tests/support.h"

#include <fstream>
#include <numeric>

namespace moejit::tests {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;

constexpr const char *kSource = R"(
DETOUR = tunable(300, 1, 0)

@kernel
def accumulate(x: Tensor[f32, 128], total: Tensor[f32, 128]):
    values = zeros(f32, 128)
    for _ in range(DETOUR):
        values = maximum(values, load(x))
    for _ in persistent(1):
        store(total, load(total) + values)
)";

class UserKernel : public testing::Test {
protected:
  UserKernel() {
    std::ofstream(file) << kSource;
    std::iota(x.begin(), x.end(), 1.0F);
  }

  static Tensor tensorOf(std::vector<float> &values) { return {values.data(), DType::F32, {128}, kCpu}; }

  TemporaryFolder folder;
  std::filesystem::path file = folder / "accumulate.tile";
  std::vector<float> x = std::vector<float>(128), total = std::vector<float>(128, 5);
  std::array<KernelArgument, 2> arguments{tensorOf(x), tensorOf(total)};
};

TEST_F(UserKernel, TunesOnceAndLeavesTheTensorsAsTheyWere) {
  EXPECT_THAT(Kernel(file).tunables(), ElementsAre(Field(&Tunable::name, "DETOUR")));
  const TuningResult result = Kernel(file).tune(arguments, {.again = true});
  EXPECT_EQ(result.config, (Parameters{{"DETOUR", std::int64_t{1}}}));
  EXPECT_THAT(result.trials, testing::Contains(Field(&TuningResult::Trial::whySkipped,
                                                     "its result differs: total[0] is 5 instead of 6")));
  EXPECT_THAT(total, Each(5));

  const TuningResult stored = Kernel(file).tune(arguments);
  EXPECT_EQ(stored.config, result.config);
  EXPECT_TRUE(stored.trials.empty());
  Kernel(file).launch(arguments);
  EXPECT_EQ(total.back(), 5 + 128);
}

TEST_F(UserKernel, RefusesADefaultThatDiffersFromTheReference) {
  const TuningOptions options{.reference = [&] { total[3] = -1; }, .again = true};
  EXPECT_THAT([&] { Kernel(file).tune(arguments, options); },
              ThrowsMessage<Error>(HasSubstr("differs from the reference: total[0]")));
  EXPECT_THAT(total, Each(5));
}

TEST_F(UserKernel, CompilesWithoutAGpu) {
  const CompiledKernel compiled = Kernel(file).compile("sm_80", {{"DETOUR", std::int64_t{1}}});
  EXPECT_THAT(compiled.mlir, HasSubstr("tile.kernel \"accumulate\""));
  EXPECT_THAT(compiled.ptx, HasSubstr(".target sm_80"));
  EXPECT_THAT(compiled.cubin, StartsWith("\177ELF"));
  EXPECT_GT(compiled.registers, 0);
  EXPECT_EQ(compiled.spilledBytes, 0);
}

} // namespace
} // namespace moejit::tests
