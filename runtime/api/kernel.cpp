#include "moejit/kernel.h"

#include "compiler/overlaps.h"
#include "runtime/cuda/streams.h"
#include "runtime/jit/code_path.h"
#include "runtime/jit/overlaps.h"
#include "runtime/jit/program.h"
#include "runtime/support/fork_guard.h"
#include "runtime/support/messages.h"

#include <fmt/ranges.h>
#include <ranges>

namespace moejit {
namespace {

/// Such as "x overlaps out".
std::string describeOverlaps(const Parameters &overlaps) {
  return fmt::format("{}", fmt::join(std::views::keys(overlaps), " and "));
}

/// The device is not known yet. No architecture takes what Hopper refuses, unless the template reads
/// `target`.
void checkForSomeTarget(const compiler::Template &source, const Parameters &parameters) try {
  compiler::check(source, parameters, compiler::kHopper);
} catch (const TemplateError &) {
  auto takesIt = [&](const compiler::Target &target) {
    try {
      compiler::check(source, parameters, target);
      return true;
    } catch (const TemplateError &) {
      return false;
    }
  };
  if (!source.mentions("target") || std::ranges::none_of(compiler::kTargets, takesIt))
    throw;
}

} // namespace

struct Kernel::State {
  /// The kernel on one device, for one way in which its arguments overlap.
  struct Loaded {
    std::shared_ptr<runtime::Program> program;
    const runtime::Runner *runner;
    bool allowsManyPrograms;
  };

  State(std::shared_ptr<const compiler::Template> source, Parameters parameters)
      : source(std::move(source)), parameters(std::move(parameters)) {}

  /// By device, since a template may declare its arguments by `target`.
  const compiler::Signature &declared(int device) {
    const std::scoped_lock lock(mutex);
    const auto found = signatures.find(device);
    if (found != signatures.end())
      return found->second;
    return signatures
        .emplace(device, compiler::declaredSignature(*source, parameters, *runtime::gpuOf(device).target))
        .first->second;
  }

  const Loaded &loaded(int device, const Parameters &overlaps) {
    const std::scoped_lock lock(mutex);
    std::map<Parameters, Loaded> &own = byDevice[device];
    const auto found = own.find(overlaps);
    return found != own.end() ? found->second : own.emplace(overlaps, load(device, overlaps)).first->second;
  }

private:
  Loaded load(int device, const Parameters &overlaps) const {
    const compiler::Target &target = *runtime::gpuOf(device).target;
    Parameters all = overlaps;
    all.insert(parameters.begin(), parameters.end());
    bool allowsManyPrograms = true;
    try {
      allowsManyPrograms = overlaps.empty() || compiler::overlapsAllowManyPrograms(*source, all, target);
    } catch (const TemplateError &error) {
      runtime::refuse("{}, which {} cannot keep in order: {}", describeOverlaps(overlaps),
                      signatures.at(device).name, error.what());
    }
    auto program = runtime::tileProgram(source, std::move(all), target);
    const runtime::CompileScope hasNoWarmUp;
    const runtime::Runner &runner = program->on(device);
    return {std::move(program), &runner, allowsManyPrograms};
  }

  std::shared_ptr<const compiler::Template> source;
  Parameters parameters;
  std::mutex mutex;
  std::map<int, compiler::Signature> signatures;
  std::map<int, std::map<Parameters, Loaded>> byDevice;
};

Kernel::Kernel(const std::filesystem::path &file, const Parameters &parameters) {
  const runtime::ForkGuard forkGuard;
  auto source =
      std::make_shared<const compiler::Template>(file.filename().string(), runtime::readFile(file),
                                                 compiler::Template::folder(file.parent_path().string()));
  checkForSomeTarget(*source, parameters);
  state = std::make_shared<State>(std::move(source), parameters);
}

void Kernel::launch(std::span<const KernelArgument> arguments, int programs, Stream stream) const {
  const runtime::ForkGuard forkGuard;
  if (programs < 0)
    runtime::refuse("programs must not be negative, but is {}", programs);
  const auto tensor = std::ranges::find_if(
      arguments, [](const KernelArgument &argument) { return std::holds_alternative<Tensor>(argument); });
  const int device = tensor == arguments.end() ? kCpu : std::get<Tensor>(*tensor).device;
  const runtime::StreamScope scope(device, stream);
  const compiler::Signature &declared = state->declared(device);
  runtime::checkArguments(declared, arguments, device);
  const Parameters overlaps = runtime::findOverlaps(declared, arguments);
  const State::Loaded &loaded = state->loaded(device, overlaps);
  // Only the compiled code knows the alignment that it needs.
  runtime::checkArguments(loaded.runner->signature(), arguments, device);

  if (!loaded.allowsManyPrograms && programs != 1) {
    const std::string cause = fmt::format("{}, and one program of {} may touch what another writes",
                                          describeOverlaps(overlaps), declared.name);
    if (programs > 1)
      runtime::refuse("{}; so programs must be 1, but is {}", cause, programs);
    runtime::warn(cause + "; so it runs as a single program");
    programs = 1;
  }
  loaded.runner->run(arguments, programs > 0 ? programs : loaded.runner->residentPrograms(), stream);
}

} // namespace moejit
