#include "runtime/support/messages.h"
#include "runtime/support/output.h"
#include "tuner/cli/commands.h"

#include <malloc.h>

namespace moejit::tuner {
namespace {

constexpr int kFailure = 1, kBadInput = 2;

/// Rewrites a command line for vLLM's benchmark_moe.py as one of ours. False if it is ours already.
bool adoptVllmLine(std::vector<std::string> &words) {
  for (std::string &word : words) {
    if (word.starts_with("--")) // vLLM's parser takes underscores for hyphens.
      std::replace(word.begin(), std::ranges::find(word, '='), '_', '-');
    if (word == "-tp" || word.starts_with("-tp="))
      word.replace(0, 3, "--tp-size");
    else if (word == "-enable-ep")
      word = "--enable-expert-parallel";
  }
  if (words.empty() || !words[0].starts_with('-') || words[0] == "-h" || words[0] == "--help" ||
      words[0] == "--version")
    return false;
  if (std::erase(words, "--use-deep-gemm") > 0)
    runtime::refuse("--use-deep-gemm measures DeepGEMM, but jit-tune runs only moejit's kernels");
  if (std::erase(words, "--trust-remote-code") > 0)
    fmt::print(stderr, "--trust-remote-code is not needed: only config.json is read.\n");
  auto has = [&](std::string_view flag) {
    return std::ranges::any_of(words, [&](const std::string &word) { return word.starts_with(flag); });
  };
  const bool tunes = std::erase(words, "--tune") > 0;
  if (!has("--model") && !has("--experts"))
    words.insert(words.end(), {"--model", "mistralai/Mixtral-8x7B-Instruct-v0.1"});
  if (tunes && !has("--save-dir"))
    words.insert(words.end(), {"--save-dir", "."});
  words.insert(words.begin(), tunes ? "tune" : "bench");
  fmt::print(stderr, "This {} moejit's kernels, not Triton's.\n", tunes ? "tunes" : "measures");
  return true;
}

int run(std::vector<std::string> words) {
  const bool asVllm = adoptVllmLine(words);
  CLI::App app("Tunes, measures and compiles moejit's Mixture-of-Experts kernels.", "jit-tune");
  app.set_version_flag("--version", MOEJIT_VERSION);
  app.footer("Example: jit-tune tune --model DIR --tp-size 4\n"
             "Example: jit-tune compile FILE.tile -D N=256 --dump DIR\n"
             "A command line for vLLM's benchmark_moe.py works too, with no subcommand.");
  app.require_subcommand(0, 1);
  std::map<CLI::App *, std::unique_ptr<Command>> commands;
  auto add = [&](const char *name, const char *help, std::unique_ptr<Command> command) {
    CLI::App *subcommand = app.add_subcommand(name, help)->footer("");
    subcommand->add_flag("--json", command->json, "Print the result as JSON");
    command->addOptions(*subcommand);
    commands[subcommand] = std::move(command);
  };
  const bool hasTemplate =
      std::ranges::any_of(words, [](const std::string &word) { return word.ends_with(".tile"); });
  add("tune", "Search for the fastest configs of a layer or of FILE.tile, and save them",
      hasTemplate ? tuneTemplateCommand() : tuneCommand(asVllm));
  add("bench", "Time a layer, and check it against a plain reference", benchCommand(asVllm));
  add("shape", "Print a rank's shape and its table's name", shapeCommand());
  add("explain", "Say which config a call gets, from where, and why", explainCommand());
  add("compile", "Compile a layer's kernels or FILE.tile ahead of time; needs no GPU",
      hasTemplate ? compileTemplateCommand() : compileCommand());
  add("selftest", "Check every format on this GPU, in about a minute", selftestCommand());
  add("check", "Validate tables", checkCommand());
  add("cache", "List, prune or clear the kernel cache", cacheCommand());
  try {
    std::ranges::reverse(words);
    app.parse(words);
  } catch (const CLI::ParseError &error) {
    return app.exit(error) == 0 ? 0 : kBadInput;
  }
  if (!app.get_subcommands().empty())
    return commands.at(app.get_subcommands().front())->run();
  fmt::print(stderr, "{}", app.help());
  return kBadInput;
}

} // namespace
} // namespace moejit::tuner

int main(int argc, char **argv) try {
  // Each compile frees tens of megabytes that the next one needs again. Handing them back stalls every
  // thread.
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TOP_PAD, 64 << 20);
  unsetenv("MOEJIT_STRICT"); // It is for servers, and all of this is ahead of time.
  const int status = moejit::tuner::run({argv + 1, argv + argc});
  moejit::runtime::flushOutput();
  return status;
} catch (const std::exception &error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return dynamic_cast<const moejit::ArgumentError *>(&error) ? moejit::tuner::kBadInput
                                                             : moejit::tuner::kFailure;
}
