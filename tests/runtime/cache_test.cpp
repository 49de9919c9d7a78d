#include "runtime/variants/launches.h"
#include "tests/support.h"

#include <sys/stat.h>
#include <unistd.h>

namespace moejit::tests {
namespace {

using namespace runtime;

std::shared_ptr<Program> programOfWidth(std::int64_t width) {
  return programOf(makeLayer("channel", 1, 1, static_cast<int>(width), 16), {"quantize", {}});
}

fs::path entryOf(const Program &program) { return entryPath(cacheFolder().value_or(""), program.key()); }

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

TEST(Cache, KeyCoversImportedFilesAndTheArchitecture) {
  auto keyWith = [](const std::string &imported, std::string_view architecture = "sm_90a") {
    auto source = std::make_shared<const compiler::Template>("a.tile", "from b import *\n",
                                                             [=](const std::string &) { return imported; });
    return tileProgram(source, {}, compiler::targetNamed(architecture))->key();
  };
  EXPECT_EQ(keyWith("X = 1\n"), keyWith("X = 1\n"));
  EXPECT_NE(keyWith("X = 1\n"), keyWith("X = 2\n"));
  EXPECT_NE(keyWith("X = 1\n"), keyWith("X = 1\n", "sm_80"));
}

TEST(Cache, ADamagedEntryIsCompiledAgain) {
  compilesFor(1072);
  const fs::path entry = entryOf(*programOfWidth(1072));
  const std::string whole = readFile(entry);
  std::string flipped = whole;
  flipped[whole.size() / 2] ^= 1;
  compilesFor(1008);
  const std::string other = readFile(entryOf(*programOfWidth(1008)));
  for (const std::string &damaged : {flipped, other, whole.substr(0, whole.size() - 1), std::string()}) {
    replaceFile(entry, damaged);
    EXPECT_EQ(compilesFor(1072), 1);
    EXPECT_EQ(compilesFor(1072), 0);
  }
}

/// Points the cache at a new folder.
class OwnCache : public testing::Test {
protected:
  OwnCache() { setenv("MOEJIT_CACHE_DIR", folder.c_str(), 1); }
  ~OwnCache() override {
    setenv("MOEJIT_CACHE_DIR", before.c_str(), 1);
    unsetenv("MOEJIT_CACHE_MIB");
    unsetenv("XDG_CACHE_HOME");
  }

  fs::path before = cacheFolder().value_or("");
  TemporaryFolder folder;
};

TEST_F(OwnCache, IsPrivateByDefault) {
  unsetenv("MOEJIT_CACHE_DIR");
  setenv("XDG_CACHE_HOME", folder.c_str(), 1);
  compilesFor(1008);
  EXPECT_EQ(fs::status(folder / "moejit").permissions(), fs::perms::owner_all);
}

TEST_F(OwnCache, IsNotTrustedIfOthersCanWrite) {
  compilesFor(1008);
  for (const fs::path &path : {fs::path(folder), entryOf(*programOfWidth(1008))})
    for (const fs::perms others : {fs::perms::group_write, fs::perms::others_write}) {
      fs::permissions(path, others, fs::perm_options::add);
      EXPECT_EQ(compilesFor(1008), 1);
      fs::permissions(path, others, fs::perm_options::remove);
      EXPECT_EQ(compilesFor(1008), 0);
    }
  if (chown(folder.c_str(), geteuid() + 1, -1) == 0) {
    EXPECT_EQ(compilesFor(1008), 1);
  }
}

TEST_F(OwnCache, EvictsWhatWasUsedLongestAgo) {
  setenv("MOEJIT_CACHE_MIB", "1", 1);
  Binary binary;
  binary.cubin.assign(200'000, 'x');
  auto key = [](int i) { return compiler::digest(std::to_string(i)); };
  const fs::path notes = folder / "notes.txt", draft = entryPath(folder, key(99)).string() + ".0.tmp";
  for (const fs::path &path : {notes, draft}) {
    replaceFile(path, "text");
    fs::last_write_time(path, fs::file_time_type::clock::now() - std::chrono::hours(2));
  }
  for (int i = 0; i < 12; ++i) {
    storeCached(key(i), binary);
    fs::last_write_time(entryPath(folder, key(i)),
                        fs::file_time_type::clock::now() - std::chrono::minutes(20 - i));
    EXPECT_TRUE(findCached(key(0)));
  }
  EXPECT_EQ(entriesIn(folder).size(), 5U);
  EXPECT_TRUE(findCached(key(11)));
  EXPECT_FALSE(findCached(key(1)));
  EXPECT_TRUE(fs::exists(notes));
  EXPECT_FALSE(fs::exists(draft));
}

TEST(Assembler, FindsSpillsAndSerialisedProducts) {
  EXPECT_EQ(slowdownIn("  0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads\n"), "");
  EXPECT_NE(slowdownIn("  8 bytes stack frame, 20 bytes spill stores, 8 bytes spill loads\n"), "");
  EXPECT_NE(slowdownIn("ptxas info : (C7512) Potential Performance Loss\n"), "");
  EXPECT_EQ(spilledBytes("  8 bytes stack frame, 20 bytes spill stores, 8 bytes spill loads\n"), 20);
}

} // namespace
} // namespace moejit::tests
