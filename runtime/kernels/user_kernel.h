#pragma once

#include "moejit/kernel.h"
#include "runtime/jit/program.h"
#include "runtime/kernels/winners.h"

#include <set>

namespace moejit::runtime {

/// With what it imports from its folder.
std::shared_ptr<const compiler::Template> readTemplate(const fs::path &file);

/// The device of the first tensor.
int deviceOf(Arguments arguments);

/// What stands behind `moejit::Kernel`. Threads may share it.
class UserKernel {
public:
  /// A launch whose arguments fit what the kernel declares.
  struct Call {
    Arguments arguments;
    int programs, device;
    const compiler::Signature &declared;
    Parameters overlaps;
  };

  /// The kernel in one config, on one device, for one way in which its arguments overlap.
  struct Loaded {
    std::shared_ptr<Program> program;
    const Runner *runner;
    bool allowsManyPrograms;

    /// The device's context must be current.
    void launch(const Call &call, Stream stream) const;
  };

  UserKernel(std::shared_ptr<const compiler::Template> source, Parameters parameters);

  const compiler::Template &source() const { return *code; }
  /// Its parameters, and these besides.
  Parameters with(Parameters more) const;
  /// An architecture that takes the template: Hopper, unless the template refuses that.
  const compiler::Target &checkedTarget() const { return *checked; }
  std::vector<Tunable> tunables(const compiler::Target &target) const;
  /// A template may declare its arguments by `target`.
  const compiler::Signature &declared(const compiler::Target &target);

  void launch(Arguments arguments, int programs, Stream stream);
  CompiledKernel compile(const compiler::Target &target, const Parameters &config);

  /// Throws ArgumentError.
  Call checkCall(Arguments arguments, int programs);
  std::shared_ptr<Program> programFor(const Call &call, const Parameters &config) const;
  Loaded load(const Call &call, const Parameters &config) const;

  /// From memory, or else from disk.
  std::optional<Winner> winnerFor(const Call &call);
  void keepWinner(const Call &call, const Winner &winner);

private:
  /// All that launches must have in common to share a config: numbers, and the overlaps.
  using CallKind = std::pair<std::vector<std::int64_t>, Parameters>;

  Parameters parametersFor(const Call &call, Parameters config) const;
  CallKind kindOf(const Call &call) const;
  Json identityOf(const Call &call) const;
  const Loaded &loadedFor(const Call &call);
  /// As `compiler::check`, and shows what the template prints unless it has printed the same before.
  void check(const compiler::Target &target, const Parameters &config);

  std::shared_ptr<const compiler::Template> code;
  Parameters parameters;
  const compiler::Target *checked = &compiler::kHopper;
  bool isTunable = false;

  std::recursive_mutex mutex;
  std::set<std::vector<std::string>> printed;
  std::map<const compiler::Target *, compiler::Signature> signatures;
  std::map<CallKind, Winner> winners;
  std::map<CallKind, const Loaded *> chosen;
  /// By device and parameters. None is dropped, since a CUDA graph may hold it.
  std::map<std::pair<int, Parameters>, Loaded> loaded;
};

} // namespace moejit::runtime
