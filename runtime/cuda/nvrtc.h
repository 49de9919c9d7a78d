#pragma once

#include "moejit/parameters.h"
#include "runtime/cuda/assembler.h"

namespace moejit::runtime {

/// CUDA C++ to machine code, with `macros` defined. Loads NVRTC on first use; needs no GPU.
Assembled compileCuda(const std::string &file, const std::string &source, const Parameters &macros,
                      std::string *ptx = nullptr);

} // namespace moejit::runtime
