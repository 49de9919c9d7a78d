#include "runtime/selection/selector.h"
#include "runtime/support/parallel.h"
#include "runtime/variants/variant.h"
#include "tuner/cli/commands.h"
#include "tuner/session/path_check.h"

#include <fmt/format.h>
#include <set>

namespace moejit::tuner {
namespace {

using namespace runtime;

class CompileCommand final : public Command {
  void addOptions(CLI::App &app) override {
    options.addTo(app);
    addTokenCounts(app, tokens, "Only for these token counts");
    app.add_flag("--int64-ids", wideIds, "For calls whose topk_ids are int64");
    app.add_option("--dump", dump,
                   "Also write each kernel's .mlir, .ptx, .cubin and assembler's log to this folder");
  }

  std::vector<std::shared_ptr<Program>> programsOf(const Layer &layer, const Gpu &gpu) const {
    const Selector selector(layer, gpu);
    std::vector<Selector::Point> points = tokens.empty() ? selector.points() : std::vector<Selector::Point>();
    for (const std::int64_t count : tokens)
      points.push_back(selector.pointFor(count));
    std::vector<Config> configs(points.size());
    ParallelJobs choosing(points.size(), coreCount(),
                          [&](size_t i) { configs[i] = selector.choose(points[i]).config; });
    std::vector<std::shared_ptr<Program>> programs;
    for (size_t i = 0; i < points.size(); ++i) {
      choosing.await(i);
      for (const Launch &launch : launchesOf(layer, configs[i]))
        if (std::ranges::count(programs, launch.program) == 0)
          programs.push_back(launch.program);
    }
    return programs;
  }

  /// A dump needs a compile, whatever the cache holds.
  Json compile(Program &program) const {
    const auto start = std::chrono::steady_clock::now();
    const bool found = dump.empty() && findCached(program.key());
    // Choosing a config compiles too.
    const bool cached = found && earlier.contains(entryPath(folder, program.key()));
    const std::string stem = fmt::format("{}-{:.8}", fs::path(program.file()).stem().string(), program.key());
    auto write = [&](std::string_view suffix, std::string_view bytes) {
      replaceFile(fs::path(dump) / fmt::format("{}.{}", stem, suffix), bytes);
    };
    const Binary binary = dump.empty() ? program.binary() : program.compile(write);
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    if (!dump.empty())
      storeCached(program.key(), binary);
    return {{"name", stem},
            {"kernel", binary.title},
            {"cached", cached},
            {"seconds", found ? Json() : Json(took.count())},
            {"slowdown", slowdownIn(binary.log)}};
  }

  int run() override {
    const std::vector<fs::path> entries = entriesIn(folder);
    earlier.insert(entries.begin(), entries.end());
    Layer layer;
    std::vector<std::shared_ptr<Program>> programs;
    // A card moves between the code paths of its chip as it passes or fails its check, so both are built.
    for (const Gpu &gpu : environment("MOEJIT_ARCH") ? std::vector{options.gpu()} : pathsOf(options.gpu()))
      for (Shard &shard : options.shards(gpu)) {
        shard.wideIds |= wideIds;
        layer = shard.layer(gpu);
        for (std::shared_ptr<Program> &program : programsOf(layer, gpu))
          if (std::ranges::count(programs, program) == 0)
            programs.push_back(std::move(program));
      }
    std::vector<Json> kernels(programs.size());
    ParallelJobs compiling(programs.size(), coreCount(),
                           [&](size_t i) { kernels[i] = compile(*programs[i]); });
    std::string text;
    for (size_t i = 0; i < programs.size(); ++i) {
      compiling.await(i);
      const Json &kernel = kernels[i];
      text += fmt::format("{:26}{} {}\n", kernel["name"].get<std::string>(),
                          kernel["cached"] ? "cached"
                          : kernel["seconds"].is_null()
                              ? "compiled"
                              : fmt::format("{:.2f} s", kernel["seconds"].get<double>()),
                          kernel["slowdown"].get<std::string>());
    }
    if (const auto kept = std::ranges::count_if(
            programs, [](const auto &program) { return findCached(program->key()).has_value(); });
        kept < std::ssize(programs))
      throw Error(fmt::format("the cache kept only {} of {} kernels; MOEJIT_CACHE_DIR must be a folder that "
                              "can be written, and MOEJIT_CACHE_MIB large enough",
                              kept, programs.size()));
    // Not compileCount, which also has the configs that were tried and passed over.
    const auto fresh =
        std::ranges::count_if(kernels, [](const Json &kernel) { return !kernel["cached"].get<bool>(); });
    print({{"kernels", kernels}, {"compiled", compileCount()}, {"cache", folder.string()}},
          fmt::format("{}{} kernels for {}, {} compiled now, in {}\n", text, kernels.size(), describe(layer),
                      fresh, folder.string()));
    return 0;
  }

  ShapeOptions options;
  std::vector<std::int64_t> tokens;
  bool wideIds = false;
  std::string dump;
  fs::path folder = cacheFolder().value_or("");
  std::set<fs::path> earlier;
};

} // namespace

std::unique_ptr<Command> compileCommand() { return std::make_unique<CompileCommand>(); }

} // namespace moejit::tuner
