// A sample of each format that users store. They never change: every later release must read them.

#include "runtime/jit/code_path.h"
#include "runtime/selection/selector.h"
#include "tests/support.h"
#include "tuner/session/journal.h"

namespace moejit::tests {
namespace {

using namespace runtime;

const fs::path kSamples = MOEJIT_SAMPLES_DIR;

TEST(StoredFormats, Sidecar1GivesEachLayerItsConfig) {
  const fs::path table = kSamples / "table-1.json";
  for (const auto &[format, blockM] : {std::pair("bf16", 24), {"mxfp4", 40}}) {
    const Selector selector(makeLayer(format, 4, 2, 256, 128), gpuOf(kCpu), table);
    const Selector::Choice choice = selector.choose(selector.pointFor(8));
    ASSERT_TRUE(choice.tuned) << choice.reason;
    EXPECT_EQ(choice.config.front()("BLOCK_M"), blockM);
    EXPECT_EQ(choice.tuned->microseconds, 1.5);
  }
}

TEST(StoredFormats, Journal1GivesItsTimesFailuresAndResults) {
  const TemporaryFolder folder;
  fs::copy(kSamples / "journal-1.jsonl", folder);
  const tuner::Journal journal(folder / "journal-1.jsonl", {{"layer", "sample"}});
  EXPECT_EQ(journal.timeOf(8, "fused(BLOCK_M=24)"), 1.5);
  EXPECT_EQ(journal.failures().at("fused(BLOCK_M=8)"), "wrong");
  EXPECT_EQ(journal.results().at(8).defaultMicroseconds, 2.5);
}

} // namespace
} // namespace moejit::tests
