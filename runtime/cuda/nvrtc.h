#pragma once

#include "compiler/target.h"
#include "moejit/parameters.h"
#include "runtime/cuda/assembler.h"

namespace moejit::runtime {

/// CUDA C++ to machine code, with `macros` defined. Loads NVRTC on first use; needs no GPU.
Assembled compileCuda(const std::string &file, const std::string &source, const Parameters &macros,
                      const compiler::Target &target, std::string &ptx);

} // namespace moejit::runtime
