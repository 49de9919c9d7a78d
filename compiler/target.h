#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace moejit::compiler {

/// A GPU architecture: all that the lowering, the search space and the cost model know of it.
///
/// The flags say what the hardware has. From those, lowering/mma picks a way to multiply and lowering/copy
/// the ways to copy. A feature that every architecture has had since some capability defaults to that rule.
struct Target {
  std::string_view name;
  int capability;        ///< Such as 90 for 9.0.
  std::string_view chip; ///< As PTX's `.target` names it.
  int ptxVersion;        ///< Such as 83 for 8.3.
  std::int64_t sharedKilobytesPerSm;
  std::int64_t threadsPerSm;

  /// Has instructions that convert and multiply e4m3.
  bool fp8 = capability >= 89;
  /// Multiplies e4m3 in hardware. Otherwise the assembler or the lowering emulates those products.
  bool fp8Products = false;
  /// Keeps only 14 bits of the running sum of such products.
  bool truncatesFp8Sums = false;
  /// Has `wgmma`, by which a warpgroup multiplies asynchronously.
  bool wgmma = false;
  /// Has `tcgen05`, by which one thread starts products that are summed in tensor memory.
  bool tcgen05 = false;
  /// Whether that also multiplies integers.
  bool tcgen05Integers = false;
  /// Has products that apply a scale to each group of 16 or 32 columns, also to floats of 4 bits.
  bool blockScales = false;
  /// Has the Tensor Memory Accelerator, and barriers that count the bytes that it delivers.
  bool tma = capability >= 90;
  /// Has clusters of blocks, which can write to each other's shared memory.
  bool clusters = capability >= 90;
  /// Has programmatic dependent launch (PDL), by which a kernel starts before the previous one ends.
  bool dependentLaunch = capability >= 90;
  /// Has `setmaxnreg`, which moves registers from one warpgroup to another.
  bool setmaxnreg = capability >= 90;
  /// Has `stmatrix`, which stores 8x8 matrices from an accumulator's layout to shared memory.
  bool stmatrix = capability >= 90;
  /// Has `mbarrier.try_wait`, which puts a waiting thread to sleep.
  bool tryWait = capability >= 90;
  /// Has `elect.sync`, which picks one lane of a warp.
  bool elect = capability >= 90;
  /// Has atomic additions of bf16, and of vectors of f32.
  bool wideAtomics = capability >= 90;

  /// What the PTX is assembled for. Another chip, where one GPU runs the code path of another.
  std::string_view host = chip;

  /// Whether it uses instructions that the project has tested only in its simulator. A GPU runs such a code
  /// path only once the path has passed a check on that GPU.
  constexpr bool needsCheck() const { return tcgen05 || blockScales; }

  /// Whether a product runs while the threads go on.
  constexpr bool multipliesAsynchronously() const { return wgmma || tcgen05; }

  /// The driver keeps a kilobyte for each block.
  constexpr std::int64_t sharedBytesPerBlock(std::int64_t blocksPerSm) const {
    return (sharedKilobytesPerSm * 1024 / blocksPerSm) - 1024;
  }

  /// Whether this architecture has all the instructions and the shared memory that code for `other` uses.
  constexpr bool canRunCodeOf(const Target &other) const {
    if (other.needsCheck())
      return other.name == name;
    for (const auto feature :
         {&Target::fp8, &Target::wgmma, &Target::tma, &Target::clusters, &Target::dependentLaunch,
          &Target::setmaxnreg, &Target::stmatrix, &Target::tryWait, &Target::elect, &Target::wideAtomics})
      if (other.*feature && !(this->*feature))
        return false;
    return sharedKilobytesPerSm >= other.sharedKilobytesPerSm;
  }
};

// clang-format off
inline constexpr auto kTargets = std::to_array<Target>({
    {.name = "sm_80", .capability = 80, .chip = "sm_80", .ptxVersion = 83,
     .sharedKilobytesPerSm = 164, .threadsPerSm = 2048},

    {.name = "sm_86", .capability = 86, .chip = "sm_86", .ptxVersion = 83,
     .sharedKilobytesPerSm = 100, .threadsPerSm = 1536},

    {.name = "sm_89", .capability = 89, .chip = "sm_89", .ptxVersion = 84,
     .sharedKilobytesPerSm = 100, .threadsPerSm = 1536, .fp8Products = true, .truncatesFp8Sums = true},

    {.name = "sm_90a", .capability = 90, .chip = "sm_90a", .ptxVersion = 83,
     .sharedKilobytesPerSm = 228, .threadsPerSm = 2048, .fp8Products = true, .truncatesFp8Sums = true,
     .wgmma = true},

    {.name = "sm_100", .capability = 100, .chip = "sm_100a", .ptxVersion = 86,
     .sharedKilobytesPerSm = 228, .threadsPerSm = 2048},

    {.name = "sm_103", .capability = 103, .chip = "sm_103a", .ptxVersion = 88,
     .sharedKilobytesPerSm = 228, .threadsPerSm = 2048},

    {.name = "sm_120", .capability = 120, .chip = "sm_120a", .ptxVersion = 87,
     .sharedKilobytesPerSm = 100, .threadsPerSm = 1536, .fp8Products = true, .truncatesFp8Sums = true},

    {.name = "sm_121", .capability = 121, .chip = "sm_121a", .ptxVersion = 88,
     .sharedKilobytesPerSm = 100, .threadsPerSm = 1536, .fp8Products = true, .truncatesFp8Sums = true},

    // Blackwell again, with the tensor core instructions that are its own.
    {.name = "sm_100a", .capability = 100, .chip = "sm_100a", .ptxVersion = 88,
     .sharedKilobytesPerSm = 228, .threadsPerSm = 2048, .fp8Products = true, .tcgen05 = true,
     .tcgen05Integers = true, .blockScales = true},

    {.name = "sm_103a", .capability = 103, .chip = "sm_103a", .ptxVersion = 88,
     .sharedKilobytesPerSm = 228, .threadsPerSm = 2048, .fp8Products = true, .tcgen05 = true,
     .blockScales = true},

    {.name = "sm_120a", .capability = 120, .chip = "sm_120a", .ptxVersion = 87,
     .sharedKilobytesPerSm = 100, .threadsPerSm = 1536, .fp8Products = true, .truncatesFp8Sums = true,
     .blockScales = true},

    {.name = "sm_121a", .capability = 121, .chip = "sm_121a", .ptxVersion = 88,
     .sharedKilobytesPerSm = 100, .threadsPerSm = 1536, .fp8Products = true, .truncatesFp8Sums = true,
     .blockScales = true},
});
// clang-format on

inline constexpr const Target &kHopper = kTargets[3];
static_assert(kHopper.name == "sm_90a");

/// By its name, or as "sm_90". Throws ArgumentError with the names that there are.
const Target &targetNamed(std::string_view name);

/// The code path of a chip that needs no check, and the one that uses all of its instructions. They may be
/// one.
const Target &plainPathOf(std::string_view chip);
const Target &fullPathOf(std::string_view chip);

} // namespace moejit::compiler
