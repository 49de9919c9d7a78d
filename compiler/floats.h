#pragma once

#include "moejit/tensor.h"

namespace moejit::compiler {

/// The value of a float of any dtype, from its bits.
float decodeFloat(DType dtype, std::uint32_t bits);

/// The bits of the nearest value, ties to even. E4M3 saturates, as the GPU's conversion does.
std::uint32_t encodeFloat(DType dtype, float value);

} // namespace moejit::compiler
