#include "moejit/kernel.h"

#include "compiler/overlaps.h"
#include "runtime/cuda/streams.h"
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

} // namespace

struct Kernel::State {
  /// The kernel on one device, for one way in which its arguments overlap.
  struct Variant {
    std::shared_ptr<runtime::Program> program;
    const runtime::Runner *runner;
    bool allowsManyPrograms;
  };

  State(std::shared_ptr<const compiler::Template> source, Parameters parameters)
      : declared(compiler::declaredSignature(*source, parameters)), source(std::move(source)),
        parameters(std::move(parameters)) {}

  const Variant &variant(int device, const Parameters &overlaps) {
    const std::scoped_lock lock(mutex);
    std::map<Parameters, Variant> &own = variants[device];
    const auto found = own.find(overlaps);
    return found != own.end() ? found->second : own.emplace(overlaps, load(device, overlaps)).first->second;
  }

  const compiler::Signature declared;

private:
  Variant load(int device, const Parameters &overlaps) const {
    Parameters all = overlaps;
    all.insert(parameters.begin(), parameters.end());
    bool allowsManyPrograms = true;
    try {
      allowsManyPrograms = overlaps.empty() || compiler::overlapsAllowManyPrograms(*source, all);
    } catch (const TemplateError &error) {
      runtime::refuse("{}, which {} cannot keep in order: {}", describeOverlaps(overlaps), declared.name,
                      error.what());
    }
    auto program = runtime::tileProgram(source, std::move(all), *runtime::gpuOf(device).target);
    const runtime::CompileScope hasNoWarmUp;
    const runtime::Runner &runner = program->on(device);
    return {std::move(program), &runner, allowsManyPrograms};
  }

  std::shared_ptr<const compiler::Template> source;
  Parameters parameters;
  std::mutex mutex;
  std::map<int, std::map<Parameters, Variant>> variants;
};

Kernel::Kernel(const std::filesystem::path &file, const Parameters &parameters) {
  const runtime::ForkGuard forkGuard;
  auto source =
      std::make_shared<const compiler::Template>(file.filename().string(), runtime::readFile(file),
                                                 compiler::Template::folder(file.parent_path().string()));
  // No architecture takes what Hopper refuses.
  compiler::check(*source, parameters, compiler::kHopper);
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
  runtime::checkArguments(state->declared, arguments, device);
  const Parameters overlaps = runtime::findOverlaps(state->declared, arguments);
  const State::Variant &variant = state->variant(device, overlaps);
  // Only the compiled code knows the alignment that it needs.
  runtime::checkArguments(variant.runner->signature(), arguments, device);

  if (!variant.allowsManyPrograms && programs != 1) {
    const std::string cause = fmt::format("{}, and one program of {} may touch what another writes",
                                          describeOverlaps(overlaps), state->declared.name);
    if (programs > 1)
      runtime::refuse("{}; so programs must be 1, but is {}", cause, programs);
    runtime::warn(cause + "; so it runs as a single program");
    programs = 1;
  }
  variant.runner->run(arguments, programs > 0 ? programs : variant.runner->residentPrograms(), stream);
}

} // namespace moejit
