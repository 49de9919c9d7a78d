#include "compiler/compiler.h"
#include "tests/fuzz/targets.h"

namespace moejit::tests {

void fuzzTemplate(std::string_view bytes) {
  using namespace compiler;
  const Template source("fuzz.tile", std::string(bytes), Template::folder(MOEJIT_SOURCE_DIR "/templates"));
  // `inspect` takes each tunable's first choice, so `check` gets the last.
  Parameters last;
  for (const Tunable &tunable : inspect(source, {}, kHopper).tunables)
    last[tunable.name] = tunable.choices.back();
  check(source, last, kHopper);
}

} // namespace moejit::tests
