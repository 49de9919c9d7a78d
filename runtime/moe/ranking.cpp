#include "runtime/moe/ranking.h"

#include "runtime/support/messages.h"

#include <algorithm>
#include <cmath>

namespace moejit::runtime {
namespace {

using Tunables = std::vector<compiler::Declarations::Tunable>;

/// Calls `visit` with `values` set to each combination of choices.
template <typename Visit>
void forEachSetting(std::span<const Tunables::value_type> tunables, Parameters &values, const Visit &visit) {
  if (tunables.empty()) {
    visit();
    return;
  }
  Constant &value = values[tunables.front().name];
  for (const Constant &choice : tunables.front().choices) {
    value = choice;
    forEachSetting(tunables.subspan(1), values, visit);
  }
}

class Ranker {
public:
  explicit Ranker(const Workload &workload) : layer(workload.layer), model(workload) {}

  /// The cheapest completion of `fixed`. Asking the compiler whether it can run takes milliseconds, so
  /// `checked` is for the few families that are worth it.
  std::optional<Product> complete(const Product &fixed, bool checked) {
    Product product = fixed;
    Tunables open;
    for (const auto &tunable : tunablesOf(fixed.name))
      if (tunable.name == "STAGES") // The model takes as many as fit to be best.
        product.tunables.emplace(tunable.name, tunable.choices.front());
      else if (!fixed.tunables.contains(tunable.name))
        open.push_back(tunable);

    std::multimap<double, Product> cheapest;
    const size_t kept = checked ? kMostChecked : 1;
    forEachSetting(open, product.tunables, [&] {
      const double cost = model.ofProduct(product);
      if (std::isinf(cost) || (cheapest.size() == kept && cost >= cheapest.rbegin()->first))
        return;
      cheapest.emplace(cost, product);
      if (cheapest.size() > kept)
        cheapest.erase(std::prev(cheapest.end()));
    });
    for (auto &[cost, candidate] : cheapest)
      if (!checked || obstacleTo(layer, candidate).empty())
        return std::move(candidate);
    return std::nullopt;
  }

  std::vector<Config> rank(size_t count) {
    struct Family {
      Config fixed, best;
      bool checked = false;
    };
    std::multimap<double, Family> queue;
    auto enqueue = [&](const Config &fixed, bool checked) {
      Config best;
      for (const Product &product : fixed)
        if (auto completed = complete(product, checked))
          best.push_back(std::move(*completed));
        else
          return;
      queue.emplace(model.of(best), Family{fixed, best, checked});
    };
    for (const Config &family : families())
      enqueue(family, false);

    std::vector<Config> ranked;
    while (!queue.empty() && ranked.size() < count) {
      Family family = std::move(queue.extract(queue.begin()).mapped());
      if (family.checked)
        ranked.push_back(std::move(family.best));
      else
        enqueue(family.fixed, true);
    }
    return ranked;
  }

private:
  static constexpr size_t kMostChecked = 200;

  const Tunables &tunablesOf(const std::string &name) {
    Tunables &tunables = declared[name];
    if (tunables.empty())
      tunables = runtime::tunablesOf(layer, name);
    return tunables;
  }

  std::vector<Config> families() {
    std::vector<Config> all;
    for (const std::vector<std::string> &names : variants()) {
      Tunables shared = tunablesOf(names.front());
      std::erase_if(shared, [](const auto &tunable) { return !isShared(tunable.name); });
      Parameters values;
      forEachSetting(shared, values, [&] {
        Config &family = all.emplace_back();
        for (const std::string &name : names)
          family.push_back({name, values});
      });
    }
    return all;
  }

  Layer layer;
  CostModel model;
  std::map<std::string, Tunables> declared;
};

} // namespace

std::vector<Config> rankConfigs(const Workload &workload, size_t count) {
  std::vector<Config> ranked = Ranker(workload).rank(count);
  if (ranked.empty())
    refuse("no config can run the layer {}", describe(workload.layer));
  return ranked;
}

std::optional<Product> bestProduct(const Workload &workload, const Product &fixed) {
  return Ranker(workload).complete(fixed, true);
}

} // namespace moejit::runtime
