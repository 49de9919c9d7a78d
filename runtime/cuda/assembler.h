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
/// Of each thread, at the launch.
int usedRegisters(std::string_view log);

/// A kernel that spills no more than this may still be the fastest, which only a measurement can tell.
inline constexpr int kMinorSpillBytes = 16;

/// The line of an assembler's log that reports serialised products, or a spill of more than `allowedBytes`.
/// Empty if there is none.
std::string slowdownIn(std::string_view log, int allowedBytes = 0);

} // namespace moejit::runtime
