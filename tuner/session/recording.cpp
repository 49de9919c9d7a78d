#include "tuner/session/recording.h"

#include "runtime/tables/json_text.h"
#include "runtime/variants/registry.h"

namespace moejit::tuner {
namespace {

using namespace runtime;

Layer layerOf(const std::string &parameters) {
  std::map<std::string, std::string> values;
  std::istringstream words(parameters);
  for (std::string name, value; std::getline(words >> std::ws, name, '=') >> value;)
    values[name] = value;
  auto number = [&](const char *name) { return std::stol(values.at(name)); };
  auto isUsual = [&](const char *name, const char *usual) {
    return !values.contains(name) || values.at(name) == usual;
  };
  if (!isUsual("CODE", R"("")") || values.at("W") == "i8" || !isUsual("HALVES", "2") ||
      !isUsual("X_STATIC", "False") || !isUsual("H_STATIC", "False") || !isUsual("X_GIVEN", "False"))
    throw ArgumentError("only journals of gated layers in 16 bits or dynamic FP8 W8A8 can be replayed");
  const bool blocks = number("SCALE_COLUMNS") > 0;
  return {.experts = number("E"),
          .topk = number("TOPK"),
          .hidden = number("H"),
          .intermediate = number("I"),
          .globalExperts = number("GLOBAL_EXPERTS"),
          .quantization = values.at("W") == "e4m3" ? Quantization::Fp8W8A8 : Quantization::None,
          .scaling = blocks                     ? Scaling::Block
                     : values.at("W") == "e4m3" ? Scaling::Channel
                                                : Scaling::None,
          .blockRows = blocks ? number("SCALE_ROWS") : 0,
          .blockColumns = number("SCALE_COLUMNS")};
}

} // namespace

std::vector<Recording> readRecordings(const fs::path &journal) {
  std::istringstream lines(readFile(journal));
  std::string line;
  std::getline(lines, line);
  const Json run = Json::parse(line).at("run");
  Workload workload{layerOf(run.at("layer")), gpuNamed(run.at("gpu").get<std::string>())};
  workload.layer.target = workload.gpu.target;
  for (const Json &restriction : run.value("only", Json::array()))
    restrict(workload, restriction);
  std::vector<Recording> recordings;
  while (std::getline(lines, line)) {
    const Json record = Json::parse(line);
    if (!record.contains("config") || !record.contains("microseconds"))
      continue;
    workload.tokens = record.at("tokens");
    auto own = std::ranges::find(recordings, workload.tokens,
                                 [](const Recording &other) { return other.workload.tokens; });
    if (own == recordings.end())
      own = recordings.insert(own, {workload, {}});
    own->times.emplace_back(parseConfig(workload.layer, record.at("config").get<std::string>()),
                            record.at("microseconds"));
  }
  return recordings;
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
