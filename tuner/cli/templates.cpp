// `compile` and `tune` for a template of the user's.

#include "runtime/jit/code_path.h"
#include "runtime/kernels/tuning.h"
#include "runtime/support/messages.h"
#include "tuner/cli/commands.h"
#include "tuner/testbed/random_arguments.h"

namespace moejit::tuner {
namespace {

using namespace runtime;

Settings parseSettings(const std::vector<std::string> &words, std::string_view flag) {
  Settings settings;
  for (const std::string &word : words) {
    const size_t equals = word.find('=');
    if (equals == std::string::npos)
      refuse("{} takes NAME=VALUE, but got {}", flag, word);
    if (!settings.emplace(word.substr(0, equals), word.substr(equals + 1)).second)
      refuse("{} gives {} twice", flag, word.substr(0, equals));
  }
  return settings;
}

class TemplateCommand : public Command {
protected:
  void addOptions(CLI::App &app) override {
    app.add_option("file", file, "A template")->required();
    app.add_option("-D", definitions, "NAME=VALUE of a parameter, or of a tunable that is to stay fixed")
        ->allow_extra_args(false);
  }

  UserKernel readKernel() const {
    if (json) // The result alone goes to the standard output.
      redirectPrints([](const std::string &line) { fmt::print(stderr, "{}\n", line); });
    Parameters parameters;
    for (const auto &[name, value] : parseSettings(definitions, "-D"))
      parameters[name] = compiler::parseConstant(value);
    return {readTemplate(file), std::move(parameters)};
  }

  fs::path file;

private:
  std::vector<std::string> definitions;
};

class CompileTemplateCommand final : public TemplateCommand {
  void addOptions(CLI::App &app) override {
    TemplateCommand::addOptions(app);
    app.add_option("--arch", architecture,
                   "Such as sm_90a; by default that of the first GPU, or else sm_90a");
    app.add_option("--dump", dump,
                   "Write the .mlir of each pass, the .ptx, the .cubin and the assembler's log here");
  }

  int run() override {
    const compiler::Target &target =
        architecture.empty() ? *gpuOf(gpuCount() > 0 ? 0 : kCpu).target : compiler::targetNamed(architecture);
    const CompiledKernel compiled = readKernel().compile(target, {});
    if (!dump.empty())
      for (const auto &[suffix, bytes] : compiled.stages)
        replaceFile(dump / fmt::format("{}.{}", file.stem().string(), suffix), bytes);
    print({{"architecture", target.name},
           {"registers", compiled.registers},
           {"spilled_bytes", compiled.spilledBytes},
           {"shared_bytes", compiled.sharedBytes}},
          fmt::format("{} for {}: {} registers, {} bytes spilled, {} bytes of shared memory\n",
                      file.filename().string(), target.name, compiled.registers, compiled.spilledBytes,
                      compiled.sharedBytes));
    return 0;
  }

  std::string architecture;
  fs::path dump;
};

class TuneTemplateCommand final : public TemplateCommand {
  void addOptions(CLI::App &app) override {
    TemplateCommand::addOptions(app);
    app.add_option(
           "--set", settings,
           "NAME=VALUE of a run-time extent or a scalar. For a tensor, a number to fill it with, or LOW:HIGH "
           "for random ones from LOW to below HIGH")
        ->allow_extra_args(false);
    app.add_option("--device", device, "The GPU, or -1 for the interpreter")->check(CLI::Range(-1, 1023));
    app.add_option("--programs", options.programs, "The size of the grid; by default it fills the GPU once");
    app.add_option("--tolerance", options.tolerance,
                   "How far a config's results may be from the default config's");
    app.add_option("--budget", options.budgetSeconds, "Try no new config after this many seconds")
        ->capture_default_str();
    app.add_flag("--again", options.again, "Search even if a winner is stored");
  }

  int run() override {
    UserKernel kernel = readKernel();
    if (device >= gpuCount())
      refuse("tuning needs a GPU, but there is no cuda:{}; --device -1 tunes for the interpreter", device);
    const DeviceScope scope(device);
    const RandomArguments arguments(kernel.declared(*gpuOf(device).target), parseSettings(settings, "--set"),
                                    device);
    const TuningResult result = tuneKernel(kernel, arguments.all(), options);

    Json trials = Json::array();
    std::string text;
    for (const auto &[config, microseconds, whySkipped] : result.trials) {
      trials.push_back(
          {{"config", toJson(config)}, {"microseconds", microseconds}, {"why_skipped", whySkipped}});
      text += whySkipped.empty() ? fmt::format("{:10.1f} us  {}\n", microseconds, describe(config))
                                 : fmt::format("{:>13}  {}: {}\n", "skipped", describe(config),
                                               whySkipped.substr(0, whySkipped.find('\n')));
    }
    print({{"config", toJson(result.config)},
           {"microseconds", result.microseconds},
           {"default_microseconds", result.defaultMicroseconds},
           {"trials", trials}},
          fmt::format("{}{} config: {}\nIt takes {:.1f} us, and the default {:.1f} us.\n", text,
                      result.trials.empty() ? "Stored" : "Best", describe(result.config), result.microseconds,
                      result.defaultMicroseconds));
    return 0;
  }

  std::vector<std::string> settings;
  int device = 0;
  TuningOptions options;
};

} // namespace

std::unique_ptr<Command> compileTemplateCommand() { return std::make_unique<CompileTemplateCommand>(); }
std::unique_ptr<Command> tuneTemplateCommand() { return std::make_unique<TuneTemplateCommand>(); }

} // namespace moejit::tuner
