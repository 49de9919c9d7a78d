#include "moejit/error.h"
#include "runtime/tables/sidecar.h"
#include "tests/fuzz/targets.h"

namespace moejit::tests {

void fuzzTable(std::string_view bytes) {
  using namespace runtime;
  // Tuning writes back what it has read.
  try {
    toJson(parseTable(bytes, "fuzz.json")).dump();
  } catch (const Error &) {
    toJson(parseSidecar(bytes, "fuzz.moejit.json")).dump();
  }
}

} // namespace moejit::tests
