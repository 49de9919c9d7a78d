#include "runtime/kernels/user_kernel.h"

#include "compiler/overlaps.h"
#include "runtime/cuda/streams.h"
#include "runtime/jit/code_path.h"
#include "runtime/jit/overlaps.h"
#include "runtime/support/messages.h"
#include "runtime/support/tensors.h"

#include <fmt/ranges.h>
#include <numeric>
#include <ranges>

namespace moejit::runtime {
namespace {

/// Shapes may differ in every launch, so the kernel forgets its choices for them after so many.
constexpr size_t kMostCallKinds = 4096;

/// Such as "x overlaps out".
std::string describeOverlaps(const Parameters &overlaps) {
  return fmt::format("{}", fmt::join(std::views::keys(overlaps), " and "));
}

/// The widest access that a tensor allows, in bytes. Some configs need more than others.
std::int64_t alignmentOf(const Tensor &tensor) {
  std::int64_t alignment = std::gcd(reinterpret_cast<std::intptr_t>(tensor.data), 16);
  for (int axis = 0; axis + 1 < tensor.rank; ++axis)
    alignment = std::gcd(alignment, strideBytes(tensor, axis));
  return alignment;
}

} // namespace

std::shared_ptr<const compiler::Template> readTemplate(const fs::path &file) {
  return std::make_shared<const compiler::Template>(file.filename().string(), readFile(file),
                                                    compiler::Template::folder(file.parent_path().string()));
}

int deviceOf(Arguments arguments) {
  const auto tensor = std::ranges::find_if(
      arguments, [](const KernelArgument &argument) { return std::holds_alternative<Tensor>(argument); });
  return tensor == arguments.end() ? kCpu : std::get<Tensor>(*tensor).device;
}

// The device is not known yet. No architecture takes what Hopper refuses, unless the template reads `target`.
UserKernel::UserKernel(std::shared_ptr<const compiler::Template> source, Parameters parameters)
    : code(std::move(source)), parameters(std::move(parameters)) {
  auto takesIt = [&](const compiler::Target &target) {
    try {
      check(target, {});
      return true;
    } catch (const TemplateError &) {
      return false;
    }
  };
  const bool readsTarget = code->mentions("target");
  try {
    check(*checked, {});
  } catch (const TemplateError &) {
    checked = readsTarget ? std::ranges::find_if(compiler::kTargets, takesIt) : compiler::kTargets.end();
    if (checked == compiler::kTargets.end())
      throw;
  }
  isTunable = readsTarget ? code->mentions("tunable") : !tunables(*checked).empty();
}

void UserKernel::check(const compiler::Target &target, const Parameters &config) {
  std::vector<std::string> lines;
  auto show = [&] {
    const std::scoped_lock lock(mutex);
    if (printed.insert(lines).second)
      std::ranges::for_each(lines, printLine);
  };
  try {
    compiler::check(*code, with(config), target, [&](const std::string &line) { lines.push_back(line); });
  } catch (const Error &) {
    show(); // These lines may be what explains the error.
    throw;
  }
  show();
}

Parameters UserKernel::with(Parameters more) const {
  more.insert(parameters.begin(), parameters.end());
  return more;
}

std::vector<Tunable> UserKernel::tunables(const compiler::Target &target) const {
  std::vector<Tunable> free = compiler::inspect(*code, parameters, target).tunables;
  std::erase_if(free, [&](const Tunable &tunable) { return parameters.contains(tunable.name); });
  return free;
}

const compiler::Signature &UserKernel::declared(const compiler::Target &target) {
  const std::scoped_lock lock(mutex);
  const auto found = signatures.find(&target);
  if (found != signatures.end())
    return found->second;
  return signatures.emplace(&target, compiler::declaredSignature(*code, parameters, target)).first->second;
}

UserKernel::Call UserKernel::checkCall(Arguments arguments, int programs) {
  if (programs < 0)
    refuse("programs must not be negative, but is {}", programs);
  const int device = deviceOf(arguments);
  const compiler::Signature &signature = declared(*gpuOf(device).target);
  checkArguments(signature, arguments, device);
  return {arguments, programs, device, signature, findOverlaps(signature, arguments)};
}

UserKernel::CallKind UserKernel::kindOf(const Call &call) const {
  CallKind kind{{call.device, isTunable ? call.programs : 0}, call.overlaps};
  for (const KernelArgument &argument : call.arguments)
    if (const auto *tensor = std::get_if<Tensor>(&argument); tensor && isTunable) {
      kind.first.insert(kind.first.end(), shapeOf(*tensor).begin(), shapeOf(*tensor).end());
      kind.first.push_back(alignmentOf(*tensor));
    }
  return kind;
}

Json UserKernel::identityOf(const Call &call) const {
  Json tensors = Json::object();
  for (size_t i = 0; i < call.arguments.size(); ++i)
    if (const auto *tensor = std::get_if<Tensor>(&call.arguments[i]))
      tensors[call.declared.arguments[i].name] =
          fmt::format("{} aligned to {}", describe(*tensor), alignmentOf(*tensor));
  const Gpu &gpu = gpuOf(call.device);
  return {{"kernel", call.declared.name},
          {"code", compiler::digest(code->syntax())},
          {"parameters", describe(with(call.overlaps))},
          {"tensors", tensors},
          {"programs", call.programs},
          {"device", call.device == kCpu ? "interpreter" : gpu.name},
          {"architecture", gpu.target->name}};
}

std::optional<Winner> UserKernel::winnerFor(const Call &call) {
  const std::scoped_lock lock(mutex);
  if (const auto found = winners.find(kindOf(call)); found != winners.end())
    return found->second;
  return isTunable ? findWinner(identityOf(call), tunables(*gpuOf(call.device).target)) : std::nullopt;
}

void UserKernel::keepWinner(const Call &call, const Winner &winner) {
  storeWinner(identityOf(call), winner);
  const std::scoped_lock lock(mutex);
  winners[kindOf(call)] = winner;
  chosen.erase(kindOf(call));
  loadedFor(call);
}

Parameters UserKernel::parametersFor(const Call &call, Parameters config) const {
  config.insert(call.overlaps.begin(), call.overlaps.end());
  return with(std::move(config));
}

std::shared_ptr<Program> UserKernel::programFor(const Call &call, const Parameters &config) const {
  return tileProgram(code, parametersFor(call, config), *gpuOf(call.device).target);
}

UserKernel::Loaded UserKernel::load(const Call &call, const Parameters &config) const {
  bool allowsManyPrograms = true;
  try {
    allowsManyPrograms =
        call.overlaps.empty() ||
        compiler::overlapsAllowManyPrograms(*code, parametersFor(call, config), *gpuOf(call.device).target);
  } catch (const TemplateError &error) {
    refuse("{}, which {} cannot keep in order: {}", describeOverlaps(call.overlaps), call.declared.name,
           error.what());
  }
  std::shared_ptr<Program> program = programFor(call, config);
  const CompileScope hasNoWarmUp;
  const Runner &runner = program->on(call.device);
  return {std::move(program), &runner, allowsManyPrograms};
}

const UserKernel::Loaded &UserKernel::loadedFor(const Call &call) {
  const std::scoped_lock lock(mutex);
  CallKind kind = kindOf(call);
  if (const auto found = chosen.find(kind); found != chosen.end())
    return *found->second;

  const Parameters config = winnerFor(call).value_or(Winner()).config;
  const std::pair key(call.device, parametersFor(call, config));
  if (!loaded.contains(key)) {
    if (code->mentions("print"))
      check(*gpuOf(call.device).target, config);
    loaded.emplace(key, load(call, config));
  }
  if (chosen.size() == kMostCallKinds)
    chosen.clear();
  return *(chosen[std::move(kind)] = &loaded.at(key));
}

void UserKernel::Loaded::launch(const Call &call, Stream stream) const {
  // Only the compiled code knows the alignment that it needs.
  checkArguments(runner->signature(), call.arguments, call.device);
  int programs = call.programs;
  if (!allowsManyPrograms && programs != 1) {
    const std::string cause = fmt::format("{}, and one program of {} may touch what another writes",
                                          describeOverlaps(call.overlaps), call.declared.name);
    if (programs > 1)
      refuse("{}; so programs must be 1, but is {}", cause, programs);
    warn(cause + "; so it runs as a single program");
    programs = 1;
  }
  runner->run(call.arguments, programs > 0 ? programs : runner->residentPrograms(), stream);
}

void UserKernel::launch(Arguments arguments, int programs, Stream stream) {
  const StreamScope scope(deviceOf(arguments), stream);
  const Call call = checkCall(arguments, programs);
  loadedFor(call).launch(call, stream);
}

CompiledKernel UserKernel::compile(const compiler::Target &target, const Parameters &config) {
  check(target, config);
  CompiledKernel compiled;
  const std::shared_ptr<Program> program = tileProgram(code, with(config), target);
  const CompileScope hasNoWarmUp;
  const Binary binary = program->compile([&](std::string_view suffix, std::string_view bytes) {
    compiled.stages[std::string(suffix)] = bytes;
    if (suffix.ends_with(".mlir") && !suffix.ends_with("nvvm.mlir"))
      compiled.mlir = bytes;
  });
  storeCached(program->key(), binary);
  compiled.ptx = compiled.stages.at("ptx");
  compiled.cubin = binary.cubin;
  compiled.registers = usedRegisters(binary.log);
  compiled.spilledBytes = spilledBytes(binary.log);
  compiled.sharedBytes = binary.signature.sharedBytes;
  return compiled;
}

} // namespace moejit::runtime
