#include "runtime/jit/code_path.h"
#include "runtime/support/messages.h"
#include "runtime/tables/sidecar.h"
#include "tuner/cli/commands.h"
#include "tuner/session/path_check.h"
#include "tuner/session/workers.h"

namespace moejit::tuner {
namespace {

using namespace runtime;

std::string textOf(const Json &row) {
  return fmt::format("{:8}{:18}{:5} tokens  error {:.4f} {}\n", row["path"].get<std::string>(),
                     row["format"].get<std::string>(), row["tokens"].get<std::int64_t>(),
                     row["error"].get<double>(), row["correct"] ? "ok" : "WRONG");
}

class SelftestCommand final : public Command {
  void addOptions(CLI::App &app) override {
    app.add_option("--device", options.device, "The GPU's ordinal")->check(CLI::NonNegativeNumber);
    app.add_option("--formats", options.formats,
                   "Only these. A code path that needs a check passes it only with all")
        ->delimiter(',')
        ->check(CLI::IsMember(formatNames()));
    app.add_option("--timeout", options.hangSeconds,
                   "Seconds after which one format at one token count has hung")
        ->check(kPositive)
        ->capture_default_str();
  }

  int run() override {
    const std::optional<Card> card = probeCard(options.device);
    if (!card)
      refuse("selftest needs a GPU, and this machine has none");
    if (!json)
      options.progress = [&](const Json &row) { print({}, textOf(row)); };
    Json paths = Json::array(), rows = Json::array();
    std::string text;
    bool allPassed = true;
    for (const Gpu &gpu :
         environment("MOEJIT_ARCH") ? std::vector{choosePath(*card).gpu} : pathsOf(card->gpu)) {
      const PathReport report = checkPath(*card, gpu, options);
      const bool passed = report.failure.empty();
      allPassed = allPassed && passed;
      rows.insert(rows.end(), report.rows.begin(), report.rows.end());
      paths.push_back({{"path", gpu.target->name},
                       {"passed", passed},
                       {"failure", passed ? Json() : Json(report.failure)},
                       {"seconds", report.seconds}});
      const auto wrong = std::ranges::count_if(report.rows, [](const Json &row) { return !row["correct"]; });
      text += fmt::format("{} of {} are wrong on {} ({}){}\n", wrong, report.rows.size(), gpu.name,
                          gpu.target->name, passed ? "" : "; it failed: " + report.failure);
    }
    // After a failure, MOEJIT_ARCH may name a path that is now refused.
    const CodePath chosen =
        allPassed || !environment("MOEJIT_ARCH") ? choosePath(*card) : CodePath{card->gpu, {}};
    print({{"device", card->gpu.name},
           {"multiprocessors", card->gpu.multiprocessors},
           {"driver", fmt::format("CUDA {}.{}", card->driverVersion / 1000, card->driverVersion % 1000 / 10)},
           {"versions", currentVersions()},
           {"architecture", chosen.gpu.target->name},
           {"reason", chosen.explanation},
           {"paths", paths},
           {"rows", rows}},
          paths.size() > 1 ? text + chosen.explanation + "\n" : text);
    return allPassed ? 0 : 1;
  }

  CheckOptions options;
};

} // namespace

std::unique_ptr<Command> selftestCommand() { return std::make_unique<SelftestCommand>(); }

} // namespace moejit::tuner
