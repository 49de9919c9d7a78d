// Files that are too large or too deep for a fuzzer to reach.

#include "moejit/error.h"
#include "runtime/tables/sidecar.h"
#include "tests/fuzz/targets.h"
#include "tests/support.h"
#include "tuner/models/model.h"

#include <fmt/format.h>

#include <sys/stat.h>

namespace moejit::tests {
namespace {

using namespace runtime;

auto isRefused(const std::string &cause) { return testing::ThrowsMessage<Error>(testing::HasSubstr(cause)); }

/// An object whose keys count from 1.
std::string objectOf(int count, std::string_view value) {
  std::string text = "{";
  for (int key = 1; key <= count; ++key)
    text += fmt::format("\"{}\": {},", key, value);
  return text + "}";
}

TEST(Limits, JsonIsBoundedInDepthValuesAndBytes) {
  EXPECT_TRUE(parseJson(std::string(100, '[') + std::string(100, ']'), "").is_array());
  EXPECT_THAT([] { parseJson(std::string(1 << 24, '['), ""); }, isRefused("nest more than 100 deep"));
  EXPECT_THAT([] { parseJson(std::string(101, '['), ""); }, isRefused("nest more than 100 deep"));
  EXPECT_THAT([] { parseJson(objectOf(1'000'000, "0"), ""); },
              isRefused("more than 2000000 keys and values"));
  EXPECT_THAT([] { parseJson(std::string((64 << 20) + 1, ' '), ""); }, isRefused("more than 64 MiB"));
}

// In quadratic time, this would take many minutes.
TEST(Limits, JsonMayHaveVeryManyKeys) { EXPECT_EQ(parseJson(objectOf(500'000, "{}"), "").size(), 500'000); }

TEST(Limits, ARepeatedKeyKeepsItsFirstPlaceAndItsLastValue) {
  EXPECT_EQ(parseJson(R"({"b": 1, "a": [2, {}], "b": 3})", "").dump(), R"({"b":3,"a":[2,{}]})");
}

TEST(Limits, TablesAndSidecarsAreBoundedInEntries) {
  const std::string entries = objectOf(4097, "{}");
  const auto tooMany = isRefused("at most 4096 entries, but this has 4097");
  EXPECT_THAT([&] { parseTable(entries, ""); }, tooMany);
  EXPECT_THAT([&] { parseSidecar(R"({"format": 1, "table": )" + entries + "}", ""); }, tooMany);
}

TEST(Limits, AModelIsBoundedInPlacesWithExperts) {
  EXPECT_THAT([] { fuzzModel(objectOf(1001, R"({"num_experts": 8})")); },
              isRefused("more than 1000 objects"));
}

TEST(Limits, AModelIsARegularFileOfBoundedSize) {
  const TemporaryFolder folder;
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  replaceFile(folder / "huge", "{}");
  fs::resize_file(folder / "huge", size_t{1} << 32);
  EXPECT_THAT([&] { tuner::readModel(folder / "pipe"); }, isRefused("not a regular file"));
  EXPECT_THAT([&] { tuner::readModel("/dev/zero"); }, isRefused("not a regular file"));
  EXPECT_THAT([&] { tuner::readModel(folder / "huge"); }, isRefused("more than 64 MiB"));
}

TEST(Limits, ACacheEntryMayNestWithoutOverflowingTheStack) {
  const std::string deep = std::string(1 << 18, '[') + std::string(1 << 18, ']');
  EXPECT_THAT([&] { fuzzCache(R"({"log": )" + deep + "}\n"); }, isRefused("damaged"));
}

TEST(Limits, ACacheEntryHasNoFloatForAnInteger) {
  std::string entry = readFile(MOEJIT_SOURCE_DIR "/tests/fuzz/seeds/cache/entry.txt");
  EXPECT_NO_THROW(fuzzCache(entry));
  entry.replace(entry.find("128"), 3, "3e38");
  EXPECT_THAT([&] { fuzzCache(entry); }, isRefused("damaged"));
}

} // namespace
} // namespace moejit::tests
