#include "tuner/session/path_check.h"

#include "runtime/jit/code_path.h"
#include "runtime/selection/ranking.h"
#include "runtime/support/parallel.h"
#include "tuner/session/workers.h"
#include "tuner/testbed/accuracy.h"

#include <csignal>
#include <set>
#include <sstream>
#include <sys/wait.h>

namespace moejit::tuner {
namespace {

using namespace runtime;

/// They get configs for single tokens, for small tiles and for large ones.
constexpr std::array<std::int64_t, 3> kTokens{1, 64, 2048};
constexpr int kReplays = 3;

/// The worker's side. It writes a line of JSON when it starts a case, and one when it has the result.
class Worker {
public:
  Worker(const Gpu &gpu, const CheckOptions &options, std::FILE *channel)
      : gpu(gpu), options(options), channel(channel) {}

  void run() const {
    if (gpu.target->needsCheck())
      setenv("MOEJIT_WATCHDOG", "1", 1);
    std::vector<std::vector<Config>> configs(options.formats.size());
    ParallelJobs compiling(configs.size(), coreCount(), [&](size_t i) {
      const Layer layer = layerOf(options.formats[i]);
      for (const std::int64_t tokens : kTokens)
        for (const Launch &launch :
             launchesOf(layer, configs[i].emplace_back(defaultConfig({layer, gpu, tokens}))))
          launch.program->binary();
    });
    for (size_t i = 0; i < configs.size(); ++i)
      try {
        send({{"starts", options.formats[i]}});
        compiling.await(i);
        if (!checkFormat(options.formats[i], configs[i]) && options.stopsAtFailure)
          return;
      } catch (const std::exception &error) {
        send({{"fault", error.what()}}); // It may have ruined the context.
        return;
      }
  }

private:
  Layer layerOf(const std::string &format) const {
    Layer layer = makeLayer(format, 8, 2, 1024, 320);
    layer.target = gpu.target;
    return layer;
  }

  bool checkFormat(const std::string &format, std::span<const Config> configs) const {
    const Layer layer = layerOf(format);
    Testbed testbed(layer, options.device);
    AccuracyRule accuracy(layer, options.device);
    bool allCorrect = true;
    for (size_t i = 0; i < kTokens.size(); ++i) {
      const Plan plan(layer, configs[i], options.device);
      testbed.setTokens(kTokens.at(i));
      alarm(options.hangSeconds);
      const double error = testbed.error(plan);
      const bool correct = error <= testbed.tolerance() && testbed.difference(plan, plan) == 0 &&
                           accuracy.violationBy(plan).empty();
      const Json row{{"path", gpu.target->name},
                     {"format", format},
                     {"tokens", kTokens.at(i)},
                     {"config", describe(configs[i])},
                     {"error", error},
                     {"correct", correct},
                     {"microseconds", correct ? Json(testbed.microseconds(plan, kReplays)) : Json()}};
      alarm(0);
      send(row);
      options.progress(row);
      allCorrect = allCorrect && correct;
    }
    return allCorrect;
  }

  void send(const Json &line) const {
    fmt::print(channel, "{}\n", dumpJson(line));
    std::fflush(channel);
  }

  const Gpu &gpu;
  const CheckOptions &options;
  std::FILE *channel;
};

PathReport reportOf(const Ending &ending, unsigned hangSeconds) {
  PathReport report;
  std::string format = "the check";
  auto fail = [&](const std::string &how) {
    if (report.failure.empty())
      report.failure = fmt::format("{} {}", format, how);
  };
  std::istringstream lines(ending.output);
  for (std::string text; std::getline(lines, text);) {
    const Json line = Json::parse(text);
    if (line.contains("starts")) {
      format = line["starts"];
    } else if (line.contains("fault")) {
      fail("ended in an error: " + line["fault"].get<std::string>());
    } else {
      report.rows.push_back(line);
      if (!line["correct"])
        fail(fmt::format("gave a wrong result for {} tokens", line["tokens"].get<std::int64_t>()));
    }
  }
  if (WIFSIGNALED(ending.status) && WTERMSIG(ending.status) == SIGALRM)
    fail(fmt::format("hung for {} s", hangSeconds));
  else if (ending.status != 0)
    fail("crashed");
  return report;
}

} // namespace

std::vector<Gpu> pathsOf(const Gpu &gpu) {
  const compiler::Target &full = compiler::fullPathOf(gpu.target->host);
  if (!full.needsCheck())
    return {gpu};
  return {onPath(gpu, compiler::plainPathOf(full.chip)), onPath(gpu, full)};
}

PathReport checkPath(const Card &card, const Gpu &gpu, const CheckOptions &options) {
  const bool isWhole =
      std::set(options.formats.begin(), options.formats.end()).size() == formatNames().size();
  const bool isRecorded = gpu.target->needsCheck();
  // A fault may take the whole machine down, and must not leave an earlier pass on record.
  if (isRecorded && isWhole)
    recordVerdict(card, {"the check did not finish"});
  const auto start = std::chrono::steady_clock::now();
  PathReport report = reportOf(runChild([&](std::FILE *channel) { Worker(gpu, options, channel).run(); }),
                               options.hangSeconds);
  report.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  if (isRecorded && (isWhole || !report.failure.empty()))
    recordVerdict(card, {report.failure});
  return report;
}

} // namespace moejit::tuner
