#include "runtime/kernels/tuning.h"

#include "compiler/overlaps.h"
#include "runtime/jit/code_path.h"
#include "runtime/kernels/launch_timer.h"
#include "runtime/search/beam_search.h"
#include "runtime/search/grid.h"
#include "runtime/support/checkpoint.h"
#include "runtime/support/fork_guard.h"
#include "runtime/support/messages.h"
#include "runtime/support/parallel.h"

#include <random>

namespace moejit::runtime {
namespace {

using Clock = std::chrono::steady_clock;

/// Tunables often gain only together, which single steps miss. So the search starts from this many configs,
/// or from all if there are no more.
constexpr size_t kSeeds = 48;
constexpr size_t kMostDraws = 2000;
constexpr int kQuickLaunches = 5, kLongLaunches = 15;

/// A kernel's configs as the points of a grid. Each tunable's choices ascend, so that a step is a small
/// change.
class Space {
public:
  Space(const UserKernel &kernel, const compiler::Target &target)
      : kernel(kernel), target(target), tunables(kernel.tunables(target)) {
    for (Tunable &tunable : tunables) {
      const Constant first = tunable.choices.front();
      std::ranges::sort(tunable.choices);
      defaults.push_back(std::ranges::find(tunable.choices, first) - tunable.choices.begin());
    }
  }

  const GridPoint &defaultPoint() const { return defaults; }

  Parameters configAt(const GridPoint &point) const {
    Parameters config;
    for (size_t i = 0; i < tunables.size(); ++i)
      config[tunables[i].name] = tunables[i].choices[point[i]];
    return config;
  }

  std::vector<size_t> choiceCounts() const {
    std::vector<size_t> counts(tunables.size());
    std::ranges::transform(tunables, counts.begin(),
                           [](const Tunable &tunable) { return tunable.choices.size(); });
    return counts;
  }

  /// The default comes first. The others are drawn alike in every run.
  std::vector<GridPoint> seeds() const {
    const std::vector<size_t> counts = choiceCounts();
    std::vector<GridPoint> points{defaults};
    std::set<GridPoint> drawn{defaults};
    std::mt19937 random; // NOLINT(cert-msc32-c,cert-msc51-cpp,bugprone-random-generator-seed)
    for (size_t draw = 0, fitting = 1; draw < kMostDraws && fitting < kSeeds; ++draw) {
      GridPoint point(counts.size());
      std::ranges::transform(counts, point.begin(), [&](size_t count) { return random() % count; });
      if (drawn.insert(point).second) {
        fitting += meetsRequirements(point) ? 1 : 0;
        points.push_back(std::move(point));
      }
    }
    return points;
  }

private:
  /// Those of the top level, which take microseconds to check.
  bool meetsRequirements(const GridPoint &point) const try {
    return compiler::inspect(kernel.source(), kernel.with(configAt(point)), target).violation.empty();
  } catch (const Error &) {
    return false;
  }

  const UserKernel &kernel;
  const compiler::Target &target;
  std::vector<Tunable> tunables;
  GridPoint defaults;
};

class Trials final : public SearchTimer<GridPoint> {
public:
  Trials(UserKernel &kernel, const UserKernel::Call &call, const Space &space, const TuningOptions &options)
      : kernel(kernel), call(call), space(space), options(options),
        written(call, compiler::argumentsRead(kernel.source(), kernel.with({}), *gpuOf(call.device).target)),
        timer(call, written) {
    const Parameters defaults = space.configAt(space.defaultPoint());
    const UserKernel::Loaded &first =
        passed.emplace(space.defaultPoint(), kernel.load(call, defaults)).first->second;
    allowedSpill = spilledBytes(compile(defaults)->binary().log);
    expected = resultsOfDefault = resultsOf(first);
    if (!options.reference)
      return;
    written.reset();
    {
      const ForkWindow runsOthersCode;
      options.reference();
    }
    expected = written.read();
    if (const std::string difference = written.difference(resultsOfDefault, expected, options.tolerance);
        !difference.empty())
      throw Error(fmt::format("in its default config, {} differs from the reference: {}", call.declared.name,
                              difference));
  }

  std::vector<double> measure(std::span<const GridPoint> points, Batch /*batch*/) override {
    std::vector<std::shared_ptr<Program>> programs(points.size()); // They keep what the jobs compile.
    ParallelJobs compiling(points.size(), coreCount(),
                           [&](size_t i) { programs[i] = compile(space.configAt(points[i])); });
    std::vector<double> times(points.size(), kFailed);
    for (size_t i = 0; i < points.size() && (trials.empty() || !isOutOfTime()); ++i) {
      checkpoint();
      TuningResult::Trial &trial = trials.emplace_back(space.configAt(points[i]), kFailed);
      try {
        compiling.await(i);
        trial.whySkipped = admit(points[i], *programs[i]);
      } catch (const TemplateError &error) {
        trial.whySkipped = error.what();
      } catch (const ArgumentError &error) {
        trial.whySkipped = error.what();
      }
      if (trial.whySkipped.empty())
        times[i] = trial.microseconds = timer.microseconds(passed.at(points[i]), kQuickLaunches);
    }
    return times;
  }

  bool isOutOfTime() const override {
    return std::chrono::duration<double>(Clock::now() - start).count() > options.budgetSeconds;
  }
  double retime(const GridPoint &point) override {
    return timer.microseconds(passed.at(point), kLongLaunches);
  }
  bool comparesResults() const override { return false; }
  bool agree(const GridPoint & /*point*/, const GridPoint & /*other*/) override { return true; }

  const std::vector<TuningResult::Trial> &all() const { return trials; }

private:
  std::shared_ptr<Program> compile(const Parameters &config) const {
    const CompileScope hasNoWarmUp;
    std::shared_ptr<Program> program = kernel.programFor(call, config);
    program->binary();
    return program;
  }

  WrittenTensors::Image resultsOf(const UserKernel::Loaded &loaded) const {
    written.reset();
    loaded.launch(call, nullptr);
    return written.read();
  }

  /// Most configs give the default's very bits, which is far quicker to see than that they are near enough.
  std::string differenceOf(const WrittenTensors::Image &results) const {
    return results == resultsOfDefault ? "" : written.difference(results, expected, options.tolerance);
  }

  /// Loads and checks a config. Says why it cannot be used, or nothing if it can.
  std::string admit(const GridPoint &point, Program &program) {
    if (passed.contains(point))
      return "";
    const Binary &binary = program.binary();
    if (const int bytes = spilledBytes(binary.log); bytes > allowedSpill)
      return fmt::format("it spills {} bytes", bytes);
    constexpr auto kWritten = &compiler::Signature::Argument::written;
    if (!std::ranges::equal(binary.signature.arguments, call.declared.arguments, {}, kWritten, kWritten))
      return "it writes other arguments than the default config does";
    const Parameters config = space.configAt(point);
    UserKernel::Loaded loaded = kernel.load(call, config);
    if (const std::string difference = differenceOf(resultsOf(loaded)); !difference.empty()) {
      warn(fmt::format("{} gives another result with {}: {}", call.declared.name, describe(config),
                       difference));
      return "its result differs: " + difference;
    }
    passed.emplace(point, std::move(loaded));
    return "";
  }

  UserKernel &kernel;
  const UserKernel::Call &call;
  const Space &space;
  const TuningOptions &options;
  Clock::time_point start = Clock::now();
  std::map<GridPoint, UserKernel::Loaded> passed;
  WrittenTensors written;
  LaunchTimer timer;
  WrittenTensors::Image expected, resultsOfDefault;
  int allowedSpill = 0; ///< What the default config spills.
  std::vector<TuningResult::Trial> trials;
};

} // namespace

TuningResult tuneKernel(UserKernel &kernel, Arguments arguments, const TuningOptions &options) {
  if (!(options.budgetSeconds > 0))
    refuse("the budget must be a positive number of seconds, but is {}", options.budgetSeconds);
  if (!(options.tolerance.value_or(0) >= 0))
    refuse("the tolerance must not be negative, but is {}", options.tolerance.value_or(0));
  const DeviceScope scope(deviceOf(arguments));
  const UserKernel::Call call = kernel.checkCall(arguments, options.programs);
  if (const std::optional<Winner> stored = options.again ? std::nullopt : kernel.winnerFor(call))
    return {stored->config, stored->microseconds, stored->defaultMicroseconds, {}};

  const Space space(kernel, *gpuOf(call.device).target);
  Trials trials(kernel, call, space, options);
  Grid grid(space.choiceCounts(), space.seeds());
  // The default config has run, so it is the least that the search can give.
  const SearchResult<GridPoint> best =
      BeamSearch(grid, trials).run().value_or(SearchResult{space.defaultPoint()});
  const Winner winner{space.configAt(best.config), best.time, best.incumbentTime};
  kernel.keepWinner(call, winner);
  return {winner.config, winner.microseconds, winner.defaultMicroseconds, trials.all()};
}

} // namespace moejit::runtime
