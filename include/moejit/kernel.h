#pragma once

#include "moejit/error.h"
#include "moejit/parameters.h"

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>

namespace moejit {

/// A kernel at each stage of its compilation.
struct CompiledKernel {
  std::string mlir; ///< The tile IR after its last pass: with roles, layouts and shared memory.
  std::string ptx, cubin;
  int registers = 0;    ///< Of each thread at the launch. Consumers may take more from their producers later.
  int spilledBytes = 0; ///< Of each thread.
  int sharedBytes = 0;  ///< Of each block.
  /// Every stage by a suffix for its file, such as "0-source.mlir", "ll" or "log".
  std::map<std::string, std::string> stages;
};

struct TuningOptions {
  /// As for `launch`. The winner serves the launches with the same value.
  int programs = 0;
  /// Writes the right results to the arguments. Without it, those of the default config count as right.
  std::function<void()> reference = {};
  /// How far an element may be from the right one, as a share of its size plus that of a typical element. By
  /// default, this depends on the dtype.
  std::optional<double> tolerance = {};
  /// No new config is tried after this many seconds.
  double budgetSeconds = 60;
  /// Searches even if a winner is stored.
  bool again = false;
};

struct TuningResult {
  struct Trial {
    Parameters config;
    double microseconds = 0; ///< Infinite if the config was skipped.
    std::string whySkipped;
  };

  Parameters config; ///< A value for each tunable that the kernel was not given.
  double microseconds = 0, defaultMicroseconds = 0;
  std::vector<Trial> trials; ///< None if the winner was stored already.
};

/// A tile template with its parameters fixed. It is compiled on its first launch, or read from the cache.
///
/// Copies share one kernel, and threads may launch it together. Keep one alive while a launch, or a CUDA
/// graph that captured one, may still run.
class Kernel {
public:
  /// Reads a template, and what it imports from the same folder.
  explicit Kernel(const std::filesystem::path &file, const Parameters &parameters = {});

  /// Runs on the device of the tensors: in `stream` on a GPU, or at once in the interpreter. Arguments whose
  /// type is None are left out. `programs` is the size of the grid; 0 fills the GPU once, as `persistent`
  /// wants. A tunable that the kernel was not given has the value that `tune` chose, or else its first.
  ///
  /// Tensors may overlap, and the program's order holds between them. If programs could then race, 0 means
  /// one program. A call that cannot be kept in order throws ArgumentError.
  void launch(std::span<const KernelArgument> arguments, int programs = 0, Stream stream = nullptr) const;

  /// Those that the kernel was not given.
  std::vector<Tunable> tunables() const;

  /// Finds the fastest config that gives the right results for these arguments, and stores it for all later
  /// launches with their shapes on their kind of GPU. It waits for the device, and leaves the tensors as they
  /// were.
  TuningResult tune(std::span<const KernelArgument> arguments, const TuningOptions &options = {}) const;

  /// Needs no GPU. `architecture` is such as "sm_90a".
  CompiledKernel compile(std::string_view architecture, const Parameters &config = {}) const;

private:
  struct State;
  std::shared_ptr<State> state;
};

} // namespace moejit
