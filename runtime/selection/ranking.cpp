#include "runtime/selection/ranking.h"

#include "runtime/support/messages.h"
#include "runtime/variants/registry.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace moejit::runtime {
namespace {

/// A tunable that is still to be chosen, and the two places that its value goes to.
struct Axis {
  const Tunable *tunable;
  Constant *value;
  double *number;

  void set(const Constant &choice) const { *number = real(integerOf(*value = choice)); }
};

template <typename Visit>
void forEachSetting(std::span<const Axis> axes, const Visit &visit) {
  if (axes.empty()) {
    visit();
    return;
  }
  for (const Constant &choice : axes.front().tunable->choices) {
    axes.front().set(choice);
    forEachSetting(axes.subspan(1), visit);
  }
}

class Ranker {
public:
  explicit Ranker(const Workload &workload) : workload(workload), model(workload) {}

  /// Rules out a kernel, and those that hold the same in registers. If the cost model doubted the kernel, it
  /// rules out all that it doubts instead: where one of those spills, so do hundreds.
  void avoid(const KernelConfig &kernel) {
    const KernelEstimator &estimator = model.estimatorFor(kernel);
    if (estimator.estimate().doubtful && !avoidsDoubtful)
      avoidsDoubtful = true;
    else
      avoided[kernel.name].insert(estimator.registerInputs());
  }

  std::vector<KernelConfig> completions(const KernelConfig &fixed, size_t count) {
    if (std::ranges::any_of(tunablesOf(fixed.name),
                            [](const Tunable &tunable) { return tunable.choices.empty(); }))
      return {};
    KernelConfig kernel = fixed;
    KernelEstimator &estimator = model.estimatorFor(kernel);
    const auto &spilling = avoided[kernel.name];
    std::vector<Axis> major, minor;
    for (const Tunable &tunable : tunablesOf(fixed.name))
      if (!fixed.tunables.contains(tunable.name)) {
        const auto [number, role] = estimator.input(tunable.name);
        (role == KernelEstimator::Role::Minor ? minor : major)
            .emplace_back(Axis{&tunable, &kernel.tunables[tunable.name], number})
            .set(tunable.choices.front());
      }

    std::multimap<double, Parameters> cheapest;
    forEachSetting(major, [&] {
      const double cost = estimator.cost();
      if (std::isinf(cost) || (cheapest.size() == count + kSpares && cost >= cheapest.rbegin()->first) ||
          (avoidsDoubtful && estimator.estimate().doubtful) ||
          (!spilling.empty() && spilling.contains(estimator.registerInputs())))
        return;
      cheapest.emplace(cost, kernel.tunables);
      if (cheapest.size() > count + kSpares)
        cheapest.erase(std::prev(cheapest.end()));
    });
    std::multimap<double, KernelConfig> refined;
    for (const auto &[cost, tunables] : cheapest) {
      for (const std::vector<Axis> *axes : {&major, &minor})
        for (const Axis &axis : *axes)
          axis.set(tunables.at(axis.tunable->name));
      for (const Axis &axis : minor)
        minimize(axis, estimator);
      refined.emplace(estimator.cost(), kernel);
    }
    std::vector<KernelConfig> ranked;
    for (auto &[cost, candidate] : refined)
      if (ranked.size() < count)
        ranked.push_back(std::move(candidate));
    return ranked;
  }

  /// Asking the compiler whether a kernel can run takes milliseconds, so only the leading families are
  /// checked.
  std::vector<Config> rank(size_t count, const Config &fixed, bool checks = true) {
    struct Family {
      Config fixed, best;
      bool checked;
    };
    std::multimap<double, Family> queue;
    auto enqueue = [&](const Config &family, bool checked) {
      Config best;
      for (const KernelConfig &kernel : family) {
        const std::vector<KernelConfig> ranked = completions(kernel, checked ? kMostChecked : 1);
        const auto found = std::ranges::find_if(
            ranked, [&](const KernelConfig &p) { return !checked || whyInvalid(workload.layer, p).empty(); });
        if (found == ranked.end())
          return;
        best.push_back(*found);
      }
      queue.emplace(model.layerTime(best), Family{family, best, checked});
    };
    for (const Config &family : families(fixed))
      enqueue(family, false);

    std::vector<Config> ranked;
    while (!queue.empty() && ranked.size() < count) {
      Family family = std::move(queue.extract(queue.begin()).mapped());
      if (family.checked || !checks)
        ranked.push_back(std::move(family.best));
      else
        enqueue(family.fixed, true);
    }
    return ranked;
  }

private:
  static constexpr size_t kMostChecked = 40;
  static constexpr size_t kSpares = 8; ///< In case the minor tunables change the order.

  static void minimize(const Axis &axis, const KernelEstimator &estimator) {
    const Constant &best = *std::ranges::min_element(axis.tunable->choices, {}, [&](const Constant &choice) {
      axis.set(choice);
      return estimator.cost();
    });
    axis.set(best);
  }

  const std::vector<Tunable> &tunablesOf(const std::string &name) {
    std::vector<Tunable> &tunables = declared[name];
    if (tunables.empty())
      tunables = workload.tunables(name);
    return tunables;
  }

  std::vector<Config> families(const Config &fixed) {
    std::vector<Config> all;
    for (const Variant *variant : variants()) {
      const std::vector<std::string> names = variant->kernels();
      if (!fixed.empty() && fixed.front().name != names.front())
        continue;
      Config start = fixed;
      for (size_t i = start.size(); i < names.size(); ++i)
        start.push_back({names[i], {}});
      Parameters shared;
      double unused = 0;
      std::vector<Axis> axes;
      for (const Tunable &tunable : tunablesOf(names.front()))
        if (isShared(tunable.name) && !start.front().tunables.contains(tunable.name))
          axes.push_back({&tunable, &shared[tunable.name], &unused});
      forEachSetting(axes, [&] {
        for (KernelConfig &kernel : all.emplace_back(start))
          kernel.tunables.insert(shared.begin(), shared.end());
      });
    }
    return all;
  }

  const Workload &workload;
  CostModel model;
  std::map<std::string, std::set<std::vector<double>>> avoided; ///< By kernel, its `registerInputs`.
  bool avoidsDoubtful = false;
  std::map<std::string, std::vector<Tunable>> declared;
};

} // namespace

std::vector<Config> rankConfigs(const Workload &workload, size_t count, const Config &fixed) {
  return Ranker(workload).rank(count, fixed);
}

std::vector<Config> guessConfigs(const Workload &workload) {
  return Ranker(workload).rank(SIZE_MAX, {}, false);
}

std::vector<KernelConfig> rankKernels(const Workload &workload, size_t count, const KernelConfig &fixed) {
  return Ranker(workload).completions(fixed, count);
}

std::vector<KernelConfig> slowedKernels(const Layer &layer, const Config &config, int allowedBytes) {
  std::vector<std::shared_ptr<Program>> programs;
  for (const KernelConfig &kernel : config)
    programs.push_back(programOf(layer, kernel));
  compileTogether(programs);
  std::vector<KernelConfig> slowed;
  for (size_t i = 0; i < config.size(); ++i)
    if (!slowdownIn(programs[i]->binary().log, allowedBytes).empty())
      slowed.push_back(config[i]);
  return slowed;
}

Config defaultConfig(const Workload &workload, const Config &fixed) {
  constexpr int kMostTries = 8;
  Ranker ranker(workload);
  Config config;
  for (int tries = 0; tries < kMostTries; ++tries) {
    std::vector<Config> ranked = ranker.rank(1, fixed);
    if (ranked.empty())
      break;
    config = std::move(ranked.front());
    const std::vector<KernelConfig> slowed = slowedKernels(workload.layer, config);
    if (slowed.empty())
      break;
    for (const KernelConfig &kernel : slowed)
      ranker.avoid(kernel);
  }
  if (config.empty())
    refuse("no config can run the layer {}", describe(workload.layer));
  return config;
}

} // namespace moejit::runtime
