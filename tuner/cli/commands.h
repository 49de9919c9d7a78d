// The subcommands of jit-tune, and what they share.

#pragma once

#include "runtime/support/json.h"
#include "tuner/cli/shape_options.h"
#include "tuner/testbed/routing.h"

namespace moejit::tuner {

inline const CLI::Range kPositive(1, 1 << 24, "POSITIVE");

class Command {
public:
  Command() = default;
  Command(const Command &) = delete;
  Command &operator=(const Command &) = delete;
  virtual ~Command() = default;

  virtual void addOptions(CLI::App &app) = 0;
  /// Gives the exit status.
  virtual int run() = 0;

  /// Prints one or the other, as --json asks.
  void print(const runtime::Json &result, std::string_view text) const;

  bool json = false;
};

/// Whether the command line is one for vLLM's benchmark_moe.py, whose --tp-size defaults to 2.
std::unique_ptr<Command> tuneCommand(bool asVllm);
std::unique_ptr<Command> benchCommand(bool asVllm);
std::unique_ptr<Command> shapeCommand();
std::unique_ptr<Command> explainCommand();
std::unique_ptr<Command> compileCommand();
/// `tune` and `compile` for a template of the user's.
std::unique_ptr<Command> tuneTemplateCommand();
std::unique_ptr<Command> compileTemplateCommand();
std::unique_ptr<Command> selftestCommand();
std::unique_ptr<Command> checkCommand();
std::unique_ptr<Command> cacheCommand();

/// The flags that say which batches to measure.
struct BatchOptions {
  void addTo(CLI::App &command);
  /// Ascending, each once.
  std::vector<std::int64_t> tokens(std::vector<std::int64_t> unlessGiven) const;
  Routing routing(const Shard &shard) const;

  std::vector<std::int64_t> given;
  double skew = 0;
  std::string routingFile;
  std::uint64_t seed = 0;
};

CLI::Option *addTokenCounts(CLI::App &command, std::vector<std::int64_t> &counts, const std::string &help);

} // namespace moejit::tuner
