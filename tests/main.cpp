#include "tests/support.h"

int main(int argc, char **argv) {
  testing::InitGoogleMock(&argc, argv);
  // Keeps the user's kernels and tables out of the tests, and the other way round.
  const moejit::tests::TemporaryFolder home;
  setenv("MOEJIT_CACHE_DIR", (home / "cache").c_str(), 1);
  setenv("XDG_CONFIG_HOME", (home / "config").c_str(), 1);
  unsetenv("MOEJIT_CONFIG_DIR");
  return RUN_ALL_TESTS();
}
