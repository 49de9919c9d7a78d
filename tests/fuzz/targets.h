// Each of these feeds any bytes to a reader. It returns if they are taken, and throws Error if they are
// refused. Anything else is a fault.

#pragma once

#include <string_view>

namespace moejit::tests {

void fuzzTemplate(std::string_view bytes);
/// As a table, and failing that as a sidecar.
void fuzzTable(std::string_view bytes);
void fuzzModel(std::string_view bytes);
/// As the content of an entry whose header and digest are right.
void fuzzCache(std::string_view bytes);

} // namespace moejit::tests
