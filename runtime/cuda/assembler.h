#pragma once

#include <string>

namespace moejit::runtime {

struct Assembled {
  std::string cubin, log;
};

/// PTX to machine code, with NVIDIA's assembler. Needs no GPU.
Assembled assemble(const std::string &ptx, std::string_view chip);

/// The CUDA release that the assembler is from: major and minor.
std::pair<int, int> assemblerVersion();

int spilledBytes(std::string_view log);

/// The line of an assembler's log that reports a spill or serialised products. Empty if the code is clean.
std::string slowdownIn(std::string_view log);

} // namespace moejit::runtime
