#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace moejit::compiler {

/// A GPU architecture: all that the lowering, the search space and the cost model know of it.
struct Target {
  std::string_view name;
  int capability; ///< Such as 90 for 9.0.
  std::string_view chip;
  int ptxVersion;
  std::int64_t sharedKilobytesPerSm, threadsPerSm;
  /// Has instructions for e4m3; and has products of them that the assembler need not emulate.
  bool fp8, fp8Products;
  /// Has TMA and what came with it: clusters, dependent launch, `setmaxnreg`, `stmatrix` and waits that
  /// sleep.
  bool copyEngine;
  /// Multiplies with `wgmma`, rather than `mma.sync`.
  bool wgmma;
  /// What the PTX is assembled for. Another chip, where one GPU runs the code path of another.
  std::string_view host = chip;

  /// The driver keeps a kilobyte for each block.
  constexpr std::int64_t sharedBytesPerBlock(std::int64_t blocksPerSm) const {
    return (sharedKilobytesPerSm * 1024 / blocksPerSm) - 1024;
  }
};

// clang-format off
inline constexpr std::array<Target, 8> kTargets{{
    // name          chip     PTX  KB threads  fp8 products  TMA    wgmma
  {"sm_80",   80, "sm_80",   83, 164, 2048, false, false, false, false},
  {"sm_86",   86, "sm_86",   83, 100, 1536, false, false, false, false},
  {"sm_89",   89, "sm_89",   84, 100, 1536, true,  true,  false, false},
  {"sm_90a",  90, "sm_90a",  83, 228, 2048, true,  true,  true,  true},
  {"sm_100", 100, "sm_100a", 86, 228, 2048, true,  false, true,  false},
  {"sm_103", 103, "sm_103a", 88, 228, 2048, true,  false, true,  false},
  {"sm_120", 120, "sm_120a", 87, 100, 1536, true,  true,  true,  false},
  {"sm_121", 121, "sm_121a", 88, 100, 1536, true,  true,  true,  false},
}};
// clang-format on

inline constexpr const Target &kHopper = kTargets[3];

/// By its name or its chip's. Throws ArgumentError with the names that there are.
const Target &targetNamed(std::string_view name);

} // namespace moejit::compiler
