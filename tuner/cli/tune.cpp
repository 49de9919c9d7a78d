#include "runtime/cuda/driver.h"
#include "runtime/jit/cache.h"
#include "runtime/jit/code_path.h"
#include "runtime/jit/sources.h"
#include "runtime/layer/layer_json.h"
#include "runtime/selection/selector.h"
#include "runtime/support/messages.h"
#include "runtime/support/parallel.h"
#include "runtime/variants/launches.h"
#include "tuner/cli/commands.h"
#include "tuner/report/page.h"
#include "tuner/session/estimate.h"
#include "tuner/session/path_check.h"
#include "tuner/session/tuning.h"
#include "tuner/session/workers.h"

#include <unistd.h>

namespace moejit::tuner {
namespace {

using namespace runtime;

const std::vector<std::int64_t> kDefaultTokens{1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192};

/// In the cache, or without one beside the table.
fs::path defaultJournal(const Tuning &tuning) {
  const std::string name =
      fmt::format("{:.16}.jsonl", compiler::digest(dumpJson(tuning.identity) + Json(tuning.tokens).dump() +
                                                   fs::absolute(tuning.table).lexically_normal().string()));
  try {
    if (const fs::path cache = writableCacheFolder(); access(cache.c_str(), W_OK) == 0)
      return cache / kJournalFolder / name;
  } catch (const Error &error) {
    warn(fmt::format("the journal goes beside the table: {}", error.what()));
  }
  return tuning.table.parent_path() / name;
}

void reportFailures(const Journal &journal) {
  for (const auto &[config, why] : journal.failures())
    if (!why.starts_with(kUnfit))
      warn(fmt::format("{} failed: {}", config, why));
}

/// The code path that a card will run, after a check of its full path if none is on record.
Gpu checkedGpu(const Card &card, int device) {
  const compiler::Target &full = compiler::fullPathOf(card.gpu.target->chip);
  if (!full.needsCheck())
    return choosePath(card).gpu;
  if (!verdictOn(card) && !environment("MOEJIT_ARCH")) {
    fmt::print(stderr, "Checking the code path {} on GPU {}, once for this driver and this moejit\n",
               full.name, device);
    checkPath(card, onPath(card.gpu, full), {.device = device, .stopsAtFailure = true});
  }
  const CodePath path = choosePath(card);
  fmt::print(stderr, "{}\n", path.explanation);
  return path.gpu;
}

/// A search runs far more of an untried code path than its check did. What goes wrong there fails that check.
void withdrawPathAfterFailure(const Layer &layer, const Journal &journal, std::span<const int> devices) {
  if (!layer.needsCheck())
    return;
  for (const auto &[config, why] : journal.failures())
    if (!why.starts_with(kUnfit)) {
      for (const int device : devices)
        if (const std::optional<Card> card = probeCard(device))
          recordVerdict(*card, {fmt::format("in tuning {}, {} failed: {}", describe(layer), config, why)});
      throw Error(fmt::format("a config failed on the code path {}, so this GPU no longer runs that path; "
                              "the same command now tunes the other",
                              layer.target->name));
    }
}

/// A search waits for its slowest compile at every round, so several run side by side and take turns at the
/// GPU.
int workersPerDevice(const Tuning &tuning, int device) {
  constexpr int kCoresPerWorker = 4, kMostWorkers = 4;
  const double fitting = std::stod(inChildProcess([&] {
                           const DeviceScope scope(device);
                           size_t free = 0, total = 0;
                           check(driver().cuMemGetInfo(&free, &total), "query the GPU's memory");
                           return std::to_string(free);
                         })) /
                         Testbed::bytesFor(tuning.layer, tuning.tokens.back());
  return std::clamp(std::min(coreCount() / kCoresPerWorker / tuning.devices, static_cast<int>(fitting)), 1,
                    kMostWorkers);
}

/// So that the first server to use the table compiles nothing.
void cacheWinners(const Layer &layer, std::span<const Result> results) {
  ParallelJobs compiling(results.size(), coreCount(), [&](size_t i) {
    for (const Launch &launch : launchesOf(layer, parseConfig(layer, results[i].config)))
      launch.program->binary();
  });
  compiling.awaitAll();
}

class TuneCommand final : public Command {
public:
  explicit TuneCommand(bool asVllm) : asVllm(asVllm) {}

private:
  void addOptions(CLI::App &app) override {
    options.addTo(app, asVllm ? 2 : 1);
    batches.addTo(app);
    app.add_option("--save-dir", folder,
                   "Where the table goes; by default the user's folder, which calls read");
    app.add_option("--format", format, "Whose file names and folders")
        ->check(CLI::IsMember({"vllm", "sglang"}))
        ->capture_default_str();
    app.add_option("--report", report, "Also write the results as an HTML page");
    app.add_option("--budget", budget,
                   "End within about this many seconds; by default 7 a token count, and at least 30")
        ->check(CLI::Range(1.0, 1e7));
    app.add_option("--devices", devices, "The GPUs to spread the token counts over, such as 0,1")
        ->delimiter(',')
        ->check(CLI::Range(0, 1023));
    app.add_option("--journal", journal,
                   "Keep the measurements in this file; by default they go when the run ends");
    auto *guess = app.add_flag("--estimate", estimated,
                               "Measure nothing, and save the cost model's choices; needs no GPU");
    for (const char *other : {"--budget", "--devices", "--journal", "--skew", "--routing", "--seed"})
      guess->excludes(other);
  }

  Gpu measuredGpu() const {
    std::optional<Gpu> first;
    for (const int device : devices) {
      const std::optional<Card> card = probeCard(device);
      if (!card)
        refuse(
            "tuning needs a GPU; --estimate saves the cost model's choices instead, marked as not measured");
      if (std::ranges::count(devices, device) > 1 || (first && first->name != card->gpu.name))
        refuse("--devices must name different GPUs of one kind");
      const Gpu gpu = checkedGpu(*card, device);
      if (first && first->target != gpu.target)
        refuse("--devices must name GPUs that run the same code path");
      options.expectGpu(first.emplace(gpu));
    }
    return first.value_or(Gpu());
  }

  std::vector<Result> measure(Tuning &tuning, const Routing &routing) const {
    tuning.identity = {{"layer", runtime::toJson(tuning.layer)},
                       {"gpu", tuning.gpu.name},
                       {"skew", routing.skew},
                       {"recorded", compiler::digest(Json(routing.recorded).dump())},
                       {"seed", batches.seed},
                       {"build", compiler::digest(toolchain() + builtInDigest())}};
    tuning.journal = journal.empty() ? defaultJournal(tuning) : fs::path(journal);
    tuning.devices = static_cast<int>(devices.size());
    tuning.makeDevice = [&](int index) {
      return gpuDevice(tuning.layer, devices[index], routing, batches.seed);
    };
    tuning.budgetSeconds = budget.value_or(std::max(30.0, 7.0 * static_cast<double>(tuning.tokens.size())));
    tuning.workersPerDevice = workersPerDevice(tuning, devices.front());
    try {
      tune(tuning);
    } catch (const ArgumentError &) {
      throw;
    } catch (const Error &error) {
      const Journal kept(tuning.journal, tuning.identity);
      reportFailures(kept);
      withdrawPathAfterFailure(tuning.layer, kept, devices);
      throw Error(fmt::format("{}. To try the configs that failed again, remove {}", error.what(),
                              tuning.journal.string()));
    }

    const Journal kept(tuning.journal, tuning.identity);
    std::vector<Result> results(tuning.tokens.size());
    std::ranges::transform(tuning.tokens, results.begin(),
                           [&](std::int64_t tokens) { return kept.results().at(tokens); });
    reportFailures(kept);
    withdrawPathAfterFailure(tuning.layer, kept, devices);
    cacheWinners(tuning.layer, results);
    if (journal.empty())
      fs::remove(tuning.journal);
    return results;
  }

  Server server() const { return format == "sglang" ? Server::Sglang : Server::Vllm; }

  /// Saves one layer's table. Gives the results as JSON, and appends them to `text`.
  Json tuneLayer(const Shard &shard, const Gpu &gpu, std::string &text) const {
    Tuning tuning;
    tuning.gpu = gpu;
    tuning.layer = shard.layer(tuning.gpu);
    if (shard.batchInvariant && !batches.given.empty())
      refuse("--batch-invariant has one config for all token counts, so it cannot go with --tokens");
    tuning.tokens =
        batches.tokens(shard.batchInvariant ? std::vector{invariantTokens(tuning.layer)} : kDefaultTokens);
    const std::optional<fs::path> home = folder.empty() ? userTableFolder() : fs::path(folder);
    if (!home)
      refuse("HOME is not set, so --save-dir must be given");
    tuning.table = pathIn(*home, TableName::of(tuning.layer, tuning.gpu.name), server());
    fmt::print(stderr, "{} on {}\nTable: {}\n", describe(tuning.layer), tuning.gpu.name,
               tuning.table.string());

    if (const fs::path first = pathIn(*home, TableName::of(tuning.layer, tuning.gpu.name), Server::Vllm);
        first != tuning.table && fs::exists(first))
      warn(fmt::format("calls read {} before this table; remove it to use this one", first.string()));

    const std::vector<Result> results =
        estimated ? estimate(tuning) : measure(tuning, batches.routing(shard));
    Json rows = Json::array();
    for (const Result &result : results)
      rows.push_back(toJson(tuning.layer, tuning.gpu, result));
    text += toText(tuning.layer, tuning.gpu, results);
    if (!report.empty())
      replaceFile(report, toPage(tuning.layer, tuning.gpu, results, !estimated));
    return {{"device", gpu.name}, {"file", tuning.table.string()}, {"measured", !estimated}, {"rows", rows}};
  }

  int run() override {
    // A layer that cannot run is refused before a GPU is asked for.
    options.shards(Gpu(), server()).front().layer(Gpu());
    const Gpu gpu = estimated ? options.gpu() : measuredGpu();
    const std::vector<Shard> shards = options.shards(gpu, server());
    const bool uneven = shards.size() > 1;
    if (uneven && !(journal.empty() && report.empty()))
      refuse("--journal and --report hold one layer, but the ranks have {} and {} experts; choose with "
             "--ep-rank 0 "
             "or --ep-rank {}",
             shards[0].experts, shards[1].experts, shards[1].rank);
    if (uneven && budget)
      *budget /= 2;

    std::string text;
    Json result = tuneLayer(shards.front(), gpu, text);
    if (uneven)
      text += fmt::format("\nThe ranks from {} on have one expert fewer:\n", shards.back().rank);
    result["other_ranks"] = uneven ? tuneLayer(shards.back(), gpu, text) : Json();
    print(result, text + (estimated ? "These are the cost model's estimates, not measured.\n" : ""));
    if (!folder.empty())
      fmt::print(stderr, "Calls use this table with MOEJIT_CONFIG_DIR={}\n",
                 fs::absolute(folder).lexically_normal().string());
    return 0;
  }

  bool asVllm, estimated = false;
  ShapeOptions options;
  BatchOptions batches;
  std::string folder, format = "vllm", report, journal;
  std::optional<double> budget;
  std::vector<int> devices{0};
};

} // namespace

std::unique_ptr<Command> tuneCommand(bool asVllm) { return std::make_unique<TuneCommand>(asVllm); }

} // namespace moejit::tuner
