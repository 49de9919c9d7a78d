#pragma once

#include "runtime/variants/variant.h"

namespace moejit::runtime {

const Variant &splitVariant();
const Variant &fusedVariant();
const Variant &vectorVariant();

inline auto variants() { return std::array{&splitVariant(), &fusedVariant(), &vectorVariant()}; }

} // namespace moejit::runtime
