#include "moejit/error.h"
#include "runtime/jit/code_path.h"
#include "runtime/selection/projection.h"
#include "runtime/selection/saving.h"
#include "runtime/selection/selector.h"
#include "tests/support.h"

#include <bit>
#include <fmt/format.h>

namespace moejit::tests {
namespace {

using namespace runtime;
using testing::HasSubstr;
using testing::ThrowsMessage;

const std::string kEntry =
    R"({"BLOCK_SIZE_M": 64, "BLOCK_SIZE_N": 128, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 1})";
const Table kTable{{8, {64, 128, 64, 1, 4, 3}}};

std::string toUtf16(std::string_view text, bool bigEndian) {
  std::string wide = bigEndian ? "\xFE\xFF" : "\xFF\xFE";
  for (const char c : text)
    wide += bigEndian ? std::string{'\0', c} : std::string{c, '\0'};
  return wide;
}

TEST(Table, ReadsFilesAsPeopleSaveThem) {
  const std::string clean = "{\"8\": " + kEntry + "}";
  for (
      const std::string &text :
      {clean, "\xEF\xBB\xBF" + clean, toUtf16(clean, false), toUtf16(clean, true),
       "// caf\xE9\r\n{\"triton_version\": \"3.6, \\\"#//\",\r\n/* , */ \"8\": " + kEntry + ", # last\r\n}",
       std::string(
           R"({"8": {"GROUP_SIZE_M": 1e0, "BLOCK_SIZE_M": 64.0, "BLOCK_SIZE_N": "128", "BLOCK_SIZE_K": 64, "SPLIT_K": 1,}})")})
    EXPECT_EQ(parseTable(text, "t.json"), kTable) << text;
}

TEST(Json, KeepsTextThatIsNotAscii) {
  const std::u16string wide = u"\uFEFF{\"é\": \"专家 😀\"}";
  for (const std::string &text :
       {std::string(R"({"é": "专家 😀"})"), std::string(R"({"\u00e9": "\u4e13\u5bb6 \ud83d\ude00"})"),
        std::string(reinterpret_cast<const char *>(wide.data()), 2 * wide.size())})
    EXPECT_EQ(parseJson(text, "").at("é"), "专家 😀");
}

TEST(Json, ReadsNumbersExactlyAndPythonsWordsAsNull) {
  EXPECT_EQ(parseJson("[0.30000000000000004, -9007199254740993, 1e-400, NaN, Infinity, -Infinity]", ""),
            Json({0.30000000000000004, -9007199254740993, 0.0, nullptr, nullptr, nullptr}));
}

TEST(Table, NamesTheLineAndTheCause) {
  for (const auto &[text, message] : std::map<std::string, std::string>{
           {"", "t.json:1: the file is empty"},
           {"// mine\r{}", "t.json:1: the file reads as one comment"},
           {"[1]", "t.json:1: a table must be an object"},
           {"{\n\"8\": {\n\"BLOCK_SIZE_M\" 1", "t.json:3: not valid JSON"},
           {"{\n\"eight\": {}}", "t.json:2: \"eight\" must be a positive token count"},
           {"{\"8\": {\n\n\"BLOCK_SIZE_M\": 64.5}}",
            "t.json:3: BLOCK_SIZE_M must be a positive integer, but is 64.5"},
           {"{\"8\": {\n\"num_warp\": 4}}", "t.json:2: the key \"num_warp\" is not known"},
           {"{\n\"8\": {\"BLOCK_SIZE_M\": 64}}", "t.json:2: the entry for 8 tokens lacks BLOCK_SIZE_N"},
           {"{\n\"triton_version\": \"caf\xE9\"\n}", "t.json:2: a string is neither UTF-8 nor UTF-16"},
           {R"({"\udc00": {}})", "surrogate pair"}, // Later releases of RapidJSON say so in their own words.
           {"{\"8\":\nInf}", "t.json:2: Inf is not a number"},
           {"{} /* unclosed", "t.json:1: not valid JSON"},
           {toUtf16("{\n\n\"eight\": {}}", true), "t.json:3: \"eight\" must be"},
           {std::string(100000, '['), "nest more than"}})
    EXPECT_THAT([&] { parseTable(text, "t.json"); }, ThrowsMessage<ArgumentError>(HasSubstr(message)));
}

TEST(TableName, FollowsEachServer) {
  const TableName blocks = TableName::of(makeLayer("block32", 512, 10, 2560, 160), "NVIDIA H200 NVL");
  EXPECT_EQ(blocks.file(Server::Vllm),
            "E=512,N=160,device_name=NVIDIA_H200,dtype=fp8_w8a8,block_shape=[32,32].json");
  EXPECT_EQ(blocks.file(Server::Sglang),
            "E=512,N=160,device_name=NVIDIA_H200_NVL,dtype=fp8_w8a8,block_shape=[32, 32].json");
  const TableName channels = TableName::of(makeLayer("channel", 16, 1, 5120, 1024), "NVIDIA GH200 480GB");
  EXPECT_EQ(channels.file(Server::Vllm), "E=16,N=1024,device_name=NVIDIA_GH200_480GB,dtype=fp8_w8a8.json");
  EXPECT_THAT(channels.file(Server::Sglang), testing::EndsWith(",per_channel_quant=True.json"));
}

TEST(Projection, EveryKeyChangesTheLaunch) {
  const Workload workload{makeLayer("bf16", 8, 2, 1024, 512), gpuOf(kCpu), 256};
  const TritonConfig base = kTable[0].second;
  const Config config = realize(workload, base);
  EXPECT_EQ(project(workload.layer, config), base);
  for (const auto key : {&TritonConfig::blockM, &TritonConfig::blockN, &TritonConfig::blockK,
                         &TritonConfig::groupM, &TritonConfig::warps, &TritonConfig::stages}) {
    TritonConfig changed = base;
    changed.*key *= key == &TritonConfig::groupM ? 8 : 2;
    EXPECT_EQ(project(workload.layer, realize(workload, changed)), changed);
  }
}

TEST(Projection, AnyEntryBecomesOneThatRunsOnBothSides) {
  for (const std::string &format : formatNames()) {
    const Workload workload{makeLayer(format, 8, 2, 1024, 320), gpuOf(kCpu), 64};
    for (const TritonConfig &entry : {TritonConfig{256, 256, 256, 64, 16, 8}, {1, 16, 32, 1, 1, 1}}) {
      const Config config = realize(workload, entry);
      EXPECT_EQ(whyInvalid(workload.layer, config), "") << format;
      const TritonConfig back = project(workload.layer, config);
      EXPECT_TRUE(std::has_single_bit<std::uint64_t>(back.blockM) &&
                  std::has_single_bit<std::uint64_t>(back.blockN));
      EXPECT_EQ(workload.layer.blockRows > 1 ? workload.layer.blockColumns % back.blockK : 0, 0);
      EXPECT_LE(back.stages * (back.blockM + back.blockN) * back.blockK * sizeOf(workload.layer.operands()),
                227 * 1024);
    }
  }
}

class Lookup : public testing::Test {
protected:
  Lookup() { setenv("MOEJIT_CONFIG_DIR", folder.c_str(), 1); }
  ~Lookup() override { unsetenv("MOEJIT_CONFIG_DIR"); }

  void save(const Layer &owner, std::int64_t tokens, const std::string &config) const {
    updateTable(path, owner,
                {{tokens, {describe(parseConfig(owner, config)), 1, 2, true, currentVersions()}}});
  }
  static Selector::Choice choose(const Layer &owner, std::int64_t tokens) {
    const Selector selector(owner, gpuOf(kCpu));
    return selector.choose(selector.pointFor(tokens));
  }

  TemporaryFolder folder;
  Layer layer = makeLayer("bf16", 6, 2, 256, 128);
  TableName name = TableName::of(layer, gpuOf(kCpu).name);
  fs::path path = pathIn(folder, name, Server::Vllm);
};

TEST_F(Lookup, TakesTheNearestKeyWithinReachAndTiesInFileOrder) {
  replaceFile(path, fmt::format(R"({{"16": {0}, "8": {0}, "32": {0}}})", kEntry));
  const Selector selector(layer, gpuOf(kCpu));
  for (const auto &[tokens, key] :
       std::map<int, int>{{4, 8}, {11, 8}, {12, 16}, {24, 16}, {25, 32}, {64, 32}})
    EXPECT_EQ(selector.pointFor(tokens), (Selector::Point{0, key})) << tokens;
  EXPECT_EQ(selector.pointFor(3).table, -1);
  EXPECT_EQ(selector.pointFor(65).table, -1);
}

TEST_F(Lookup, AConfigForSingleTokensDoesNotServeMany) {
  save(layer, 2048, "fused(BLOCK_M=64)");
  for (const std::string config : {"fused(SORTED=False BLOCK_M=8)", "gate_up_vector() down_vector()"}) {
    save(layer, 1, config);
    EXPECT_EQ(Selector(layer, gpuOf(kCpu)).pointFor(2).table, 0) << config;
    EXPECT_EQ(choose(layer, 3).source, "cost model") << config;
  }
}

TEST_F(Lookup, AWideGapBetweenTunedCountsIsLeftToOthers) {
  // As a user may write it: what is left out sorts.
  updateTable(path, layer, {{64, {"fused(BLOCK_M=16)", 1, 2, true, currentVersions()}}});
  save(layer, 8192, "fused(BLOCK_M=64)");
  for (const auto &[tokens, served] :
       std::map<int, bool>{{256, true}, {257, false}, {4128, false}, {4129, true}, {99999, true}})
    EXPECT_EQ(Selector(layer, gpuOf(kCpu)).pointFor(tokens).table == 0, served) << tokens;
}

TEST_F(Lookup, TuningFromAnotherReleaseIsUsedWithAWarning) {
  updateTable(path, layer, {{8, {"fused(BLOCK_M=24)", 1, 2, true, "moejit 0.0.1, CUDA 11.0"}}});
  testing::internal::CaptureStderr();
  EXPECT_EQ(choose(layer, 8).config.front()("BLOCK_M"), 24);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("was tuned with moejit 0.0.1, CUDA 11.0"));
}

TEST_F(Lookup, SavingGivesUpOnAProcessThatKeepsTheLock) {
  const FileLock stopped(folder);
  EXPECT_THAT([&] { save(layer, 8, "fused()"); }, ThrowsMessage<Error>(HasSubstr("has held a lock")));
}

TEST_F(Lookup, ModelsThatShareANameKeepTheirOwnConfigs) {
  Layer wider = layer, third = layer;
  wider.hidden = 512;
  third.topk = 3;
  save(layer, 8, "fused(BLOCK_M=24)");
  save(wider, 8, "fused(BLOCK_M=48)");
  save(layer, 64, "fused(BLOCK_M=80)");
  EXPECT_EQ(choose(layer, 8).config, parseConfig(layer, "fused(BLOCK_M=24)"));
  EXPECT_EQ(choose(wider, 8).config, parseConfig(wider, "fused(BLOCK_M=48)"));
  EXPECT_EQ(choose(third, 8).source, "cost model");
}

TEST_F(Lookup, AnEditOverridesTheSidecarAndOutlivesOtherTuning) {
  save(layer, 8, "fused(BLOCK_M=24)");
  replaceFile(path, toJson(kTable).dump());
  save(layer, 512, "fused(BLOCK_M=80)");
  testing::internal::CaptureStderr();
  EXPECT_EQ(choose(layer, 8).config.front()("BLOCK_M"), 64);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("8 tokens no longer matches its sidecar"));
  EXPECT_EQ(choose(layer, 512).config.front().name, "fused");
}

TEST_F(Lookup, BrokenFilesGiveWayAndAreNotOverwritten) {
  save(layer, 8, "fused(BLOCK_M=24)");
  replaceFile(sidecarOf(path.string()), R"({"format": 3})");
  EXPECT_EQ(choose(layer, 8).config.front()("BLOCK_M"), 32);
  EXPECT_THAT([&] { save(layer, 1, "fused()"); }, ThrowsMessage<ArgumentError>(HasSubstr("format 3")));
  replaceFile(path, "{broken");
  EXPECT_EQ(choose(layer, 8).source, "cost model");
  EXPECT_THROW(save(layer, 1, "fused()"), ArgumentError);
  EXPECT_EQ(readFile(path), "{broken");
}

TEST_F(Lookup, TheNamedFolderComesBeforeTheUsers) {
  layer.experts = name.experts = 11;
  replaceFile(pathIn(userTableFolder().value_or(""), name, Server::Vllm), toJson(kTable).dump());
  EXPECT_EQ(choose(layer, 8).source, "user");
  replaceFile(pathIn(folder, name, Server::Sglang), toJson(kTable).dump());
  EXPECT_EQ(choose(layer, 8).source, "MOEJIT_CONFIG_DIR");
}

} // namespace
} // namespace moejit::tests
