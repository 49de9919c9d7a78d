#include "runtime/jit/cache.h"

#include "compiler/compiler.h"
#include "moejit/error.h"
#include "tests/fuzz/targets.h"

namespace moejit::tests {

void fuzzCache(std::string_view bytes) {
  if (!runtime::parseCacheEntry("moejit kernel 2\n" + compiler::digest(bytes) + std::string(bytes)))
    throw Error("the entry is damaged");
}

} // namespace moejit::tests
