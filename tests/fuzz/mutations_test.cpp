// A short run of the fuzz targets that needs no libFuzzer, and gives the same inputs every time.

#include "moejit/error.h"
#include "runtime/support/files.h"
#include "tests/fuzz/targets.h"

#include <algorithm>
#include <gtest/gtest.h>
#include <random>

namespace moejit::tests {
namespace {

using namespace runtime;
using Seeds = std::vector<std::string>;

/// The files under a folder of the repository. Each part of a split lit test is a seed of its own.
Seeds seedsIn(const fs::path &folder, std::string_view extension) {
  constexpr std::string_view kSeparator = "# -----";
  Seeds seeds;
  for (const fs::path &path : fs::recursive_directory_iterator(MOEJIT_SOURCE_DIR / folder)) {
    // Running into a limit is slow.
    if (path.extension() != extension || path.stem() == "limit_errors")
      continue;
    const std::string text = readFile(path);
    for (size_t start = 0, end = 0; start < text.size(); start = end + kSeparator.size()) {
      end = std::min(text.find(kSeparator, start), text.size());
      seeds.push_back(text.substr(start, end - start));
    }
  }
  std::ranges::sort(seeds);
  return seeds;
}

/// Changes a byte, or puts a word or a line of any seed in the place of another.
std::string mutation(const Seeds &seeds, std::mt19937 &random) {
  const std::string_view borders = random() % 2 == 0 ? "\n" : " \n,:()[]{}";
  auto pieceOf = [&](const std::string &text) {
    const size_t start = text.find_last_of(borders, random() % text.size()) + 1;
    return std::pair(start, text.find_first_of(borders, start) - start);
  };
  std::string text = seeds[random() % seeds.size()];
  if (random() % 4 == 0) {
    const size_t position = random() % text.size();
    text[position] = static_cast<char>(random());
    return text;
  }
  const std::string &donor = seeds[random() % seeds.size()];
  const auto [start, length] = pieceOf(text);
  const auto [donorStart, donorLength] = pieceOf(donor);
  return text.replace(start, length, donor, donorStart, donorLength);
}

void expectOnlyErrors(void (*target)(std::string_view), const Seeds &seeds, int runs) {
  ASSERT_FALSE(seeds.empty());
  std::mt19937 random(1);
  int refused = 0;
  for (int run = 0; run < runs; ++run) {
    const std::string input = mutation(seeds, random);
    try {
      target(input);
    } catch (const Error &) {
      ++refused;
    } catch (const std::exception &error) {
      FAIL() << error.what() << " on:\n" << input;
    }
  }
  // With only one outcome, the inputs would not be reaching into the reader.
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, runs);
}

TEST(Mutations, OfTemplatesAreTakenOrRefused) {
  expectOnlyErrors(fuzzTemplate, seedsIn("tests/lit", ".tile"), 3000);
}

TEST(Mutations, OfTablesAndSidecarsAreTakenOrRefused) {
  expectOnlyErrors(fuzzTable, seedsIn("configs", ".json"), 3000);
}

TEST(Mutations, OfModelsAreTakenOrRefused) {
  expectOnlyErrors(fuzzModel, seedsIn("tests/fuzz/seeds/model", ".json"), 10'000);
}

TEST(Mutations, OfCacheEntriesAreTakenOrRefused) {
  expectOnlyErrors(fuzzCache, seedsIn("tests/fuzz/seeds/cache", ".txt"), 10'000);
}

} // namespace
} // namespace moejit::tests
