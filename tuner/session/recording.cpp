#include "tuner/session/recording.h"

#include "runtime/layer/layer_json.h"
#include "runtime/support/messages.h"
#include "runtime/variants/registry.h"
#include "tuner/session/journal.h"
#include "tuner/session/journal_format1.h"

namespace moejit::tuner {

using namespace runtime;

std::vector<Recording> readRecordings(const fs::path &path) try {
  const JournalFile journal = readJournal(path);
  const Json &run = journal.run;
  const Layer layer = journal.format == 1 ? layerFromJournalFormat1(run) : layerFromJson(run.at("layer"));
  checkLayer(layer);
  Workload workload{layer,
                    gpuNamed(run.at("gpu").get<std::string>(), compiler::targetNamed(layer.target->host))};
  workload.gpu.target = layer.target;
  for (const Json &restriction : run.value("only", Json::array()))
    restrict(workload, restriction);
  std::vector<Recording> recordings;
  for (const Json &record : journal.records) {
    if (!record.contains("config") || record.value("microseconds", Json()).is_null())
      continue;
    workload.tokens = record.at("tokens");
    auto own = std::ranges::find(recordings, workload.tokens,
                                 [](const Recording &other) { return other.workload.tokens; });
    if (own == recordings.end())
      own = recordings.insert(own, {workload, {}});
    own->times.emplace_back(parseConfig(layer, record.at("config").get<std::string>()),
                            record.at("microseconds"));
  }
  return recordings;
} catch (const Json::exception &error) {
  refuse("{}: not a journal of jit-tune: {}", path.string(), causeOf(error));
}

void restrict(Workload &workload, const std::string &choices) {
  std::istringstream text(choices);
  std::string name;
  std::getline(text, name, '=');
  auto declares = [&](const Variant *variant) {
    return std::ranges::count(tunablesOf(workload.layer, variant->kernels().back()), name,
                              &compiler::Declarations::Tunable::name) > 0;
  };
  if (std::ranges::none_of(variants(), declares))
    throw ArgumentError("no template has the tunable " + name);
  for (std::string value; std::getline(text, value, ',');)
    workload.allowed[name].push_back(compiler::parseConstant(value));
}

} // namespace moejit::tuner
