#include "tuner/session/recording.h"

#include "runtime/layer/layer_json.h"
#include "runtime/support/messages.h"
#include "runtime/variants/registry.h"
#include "tuner/session/journal.h"
#include "tuner/session/journal_format1.h"

#include <set>

namespace moejit::tuner {

using namespace runtime;

/// A tunable that is newer than a recording was at its first choice throughout.
static void keepToRecordedTunables(Workload &workload, const Config &recorded) {
  for (const KernelConfig &kernel : recorded)
    for (const auto &[name, choices] : tunablesOf(workload.layer, kernel.name))
      if (!kernel.tunables.contains(name))
        workload.allowed[name] = {choices.front()};
}

std::vector<Recording> readRecordings(const fs::path &path) try {
  const JournalFile journal = readJournal(path);
  const Json &run = journal.run;
  const Layer layer = journal.format == 1 ? layerFromJournalFormat1(run) : layerFromJson(run.at("layer"));
  checkLayer(layer);
  Workload workload{
      layer, onPath(gpuNamed(run.at("gpu").get<std::string>(), compiler::plainPathOf(layer.target->host)),
                    *layer.target)};
  for (const Json &restriction : run.value("only", Json::array()))
    restrict(workload, restriction);
  std::vector<Recording> recordings;
  std::set<std::string> seenKernels;
  for (const Json &record : journal.records) {
    if (!record.contains("config") || record.value("microseconds", Json()).is_null())
      continue;
    workload.tokens = record.at("tokens");
    auto own = std::ranges::find(recordings, workload.tokens,
                                 [](const Recording &other) { return other.workload.tokens; });
    if (own == recordings.end())
      own = recordings.insert(own, {workload, {}});
    const auto text = record.at("config").get<std::string>();
    const Config config = parseConfig(layer, text);
    if (seenKernels.insert(config.front().name).second)
      keepToRecordedTunables(workload, parsePartialConfig(text));
    own->times.emplace_back(config, record.at("microseconds"));
  }
  for (Recording &recording : recordings)
    recording.workload.allowed = workload.allowed;
  return recordings;
} catch (const Json::exception &error) {
  refuse("{}: not a journal of jit-tune: {}", path.string(), causeOf(error));
}

void restrict(Workload &workload, const std::string &choices) {
  std::istringstream text(choices);
  std::string name;
  std::getline(text, name, '=');
  auto declares = [&](const Variant *variant) {
    return std::ranges::any_of(variant->kernels(), [&](const std::string &kernel) {
      return std::ranges::count(tunablesOf(workload.layer, kernel), name, &Tunable::name) > 0;
    });
  };
  if (std::ranges::none_of(variants(), declares))
    throw ArgumentError("no template has the tunable " + name);
  for (std::string value; std::getline(text, value, ',');)
    workload.allowed[name].push_back(compiler::parseConstant(value));
}

} // namespace moejit::tuner
