#include "runtime/kernels/program.h"
#include "runtime/moe/sources.h"
#include "tests/support.h"

namespace moejit::tests {
namespace {

using namespace runtime;

std::shared_ptr<Program> programOfWidth(std::int64_t width) {
  return tileProgram(builtInTemplate("quantize"), {{"WIDTH", width}});
}

fs::path entryOf(const Program &program) {
  return cacheFolder().value_or("") / (program.key() + std::string(kCacheSuffix));
}

/// How many kernels a program compiles when no other holds it in memory.
std::int64_t compilesFor(std::int64_t width) {
  const std::int64_t before = compileCount();
  EXPECT_TRUE(programOfWidth(width)->binary().cubin.starts_with("\177ELF"));
  return compileCount() - before;
}

TEST(Cache, CompilesOncePerParameters) {
  EXPECT_EQ(compilesFor(1008), 1);
  EXPECT_EQ(compilesFor(1008), 0);
  EXPECT_EQ(compilesFor(1040), 1);
}

TEST(Cache, KeyCoversImportedFiles) {
  auto keyWith = [](const std::string &imported) {
    auto source = std::make_shared<const compiler::Template>("a.tile", "from b import *\n",
                                                             [=](const std::string &) { return imported; });
    return tileProgram(source, {})->key();
  };
  EXPECT_EQ(keyWith("X = 1\n"), keyWith("X = 1\n"));
  EXPECT_NE(keyWith("X = 1\n"), keyWith("X = 2\n"));
}

TEST(Cache, ADamagedEntryIsCompiledAgain) {
  compilesFor(1072);
  const fs::path entry = entryOf(*programOfWidth(1072));
  const std::string whole = readFile(entry);
  std::string flipped = whole;
  flipped[whole.size() / 2] ^= 1;
  for (const std::string &damaged : {flipped, whole.substr(0, whole.size() - 1), std::string()}) {
    replaceFile(entry, damaged);
    EXPECT_EQ(compilesFor(1072), 1);
    EXPECT_EQ(compilesFor(1072), 0);
  }
}

TEST(Assembler, FindsSpillsAndSerialisedProducts) {
  EXPECT_EQ(slowdownIn("  0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads\n"), "");
  EXPECT_NE(slowdownIn("  8 bytes stack frame, 20 bytes spill stores, 8 bytes spill loads\n"), "");
  EXPECT_NE(slowdownIn("ptxas info : (C7512) Potential Performance Loss\n"), "");
  EXPECT_EQ(spilledBytes("  8 bytes stack frame, 20 bytes spill stores, 8 bytes spill loads\n"), 20);
}

} // namespace
} // namespace moejit::tests
