// libFuzzer's entry point, for the function that MOEJIT_FUZZ_TARGET names.

#include "moejit/error.h"
#include "tests/fuzz/targets.h"

#include <cstdint>

// For the linter, which also reads this file where no fuzzer is built.
#ifndef MOEJIT_FUZZ_TARGET
#define MOEJIT_FUZZ_TARGET fuzzTemplate
#endif

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t *data, std::size_t size) try {
  moejit::tests::MOEJIT_FUZZ_TARGET({reinterpret_cast<const char *>(data), size});
  return 0;
} catch (const moejit::Error &) {
  return 0;
}
