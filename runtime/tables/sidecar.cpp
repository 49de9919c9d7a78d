#include "runtime/tables/sidecar.h"

#include "runtime/cuda/assembler.h"
#include "runtime/support/messages.h"

#include <cmath>

namespace moejit::runtime {
namespace {

constexpr int kFormat = 1;

double toHundredths(double value) { return std::round(value * 100) / 100; }

} // namespace

ModelKey ModelKey::of(const Layer &layer) {
  const bool named = layer.quantization == Quantization::None || layer.quantization == Quantization::Fp8W8A8;
  std::vector<std::string> traits;
  for (const auto &[has, word] :
       {std::pair(!named, std::string(nameOf(layer.quantization))),
        {layer.widens() && layer.blockColumns > 0, fmt::format("group-{}", layer.blockColumns)},
        {layer.unsignedWeights, "unsigned"},
        {layer.activation.halves == 1, "ungated"},
        {layer.input != Input::Plain, "quantized-input"},
        {layer.powerOfTwoScales, "power-of-two"},
        {layer.batchInvariant, "batch-invariant"},
        {layer.isForced(), fmt::format("as-{}", layer.target->name)}})
    if (has)
      traits.push_back(word);
  return {layer.hidden, layer.topk, layer.routedExperts(),
          layer.staticInputScale || layer.staticIntermediateScale, fmt::format("{}", fmt::join(traits, " "))};
}

Sidecar parseSidecar(std::string_view bytes, std::string_view name) try {
  const Json body = parseJson(bytes, name);
  auto integer = [&](const Json &value) {
    const std::optional<std::int64_t> number = integerOf(value);
    if (!number)
      refuse("{}: {:.60} must be an integer", name, value.dump());
    return *number;
  };
  auto entriesOf = [&](const Json &object) {
    if (object.size() > kMostEntries)
      refuse("{}: a table has at most {} entries, but this has {}", name, kMostEntries, object.size());
    return object.items();
  };
  if (const std::int64_t format = integer(body.at("format")); format != kFormat)
    refuse("{}: this moejit reads format {}, but the file has format {}", placeOf(bytes, name, {"format"}),
           kFormat, format);
  Sidecar sidecar;
  for (const auto &[tokens, values] : entriesOf(body.at("table"))) {
    auto at = [&, &list = values](size_t i) { return integer(list.at(i)); };
    setEntry(sidecar.written, integer(tokens), {at(0), at(1), at(2), at(3), at(4), at(5)});
  }
  for (const Json &model : body.at("models")) {
    auto &entries = sidecar.models[{integer(model.at("hidden")), integer(model.at("topk")),
                                    integer(model.at("global_experts")), model.at("static_scales"),
                                    model.value("traits", "")}];
    for (const auto &[tokens, entry] : entriesOf(model.at("entries")))
      entries[integer(tokens)] = {entry.at("config"), entry.at("microseconds"),
                                  entry.at("default_microseconds"), entry.at("measured"),
                                  entry.at("versions")};
  }
  return sidecar;
} catch (const Json::exception &error) {
  const std::string_view what = error.what();
  refuse("{}: not a sidecar:{}", name, what.substr(what.find(']') + 1));
}

Json toJson(const Sidecar &sidecar) {
  Json body{{"format", kFormat}, {"models", Json::array()}, {"table", Json::object()}};
  for (const auto &[key, entries] : sidecar.models) {
    Json model{{"hidden", key.hidden},
               {"topk", key.topk},
               {"global_experts", key.globalExperts},
               {"static_scales", key.staticScales}};
    if (!key.traits.empty())
      model["traits"] = key.traits;
    model["entries"] = Json::object();
    for (const auto &[tokens, tuned] : entries)
      model["entries"][std::to_string(tokens)] = {
          {"config", tuned.config},
          {"microseconds", toHundredths(tuned.microseconds)},
          {"default_microseconds", toHundredths(tuned.defaultMicroseconds)},
          {"measured", tuned.measured},
          {"versions", tuned.versions}};
    body["models"].push_back(model);
  }
  for (const auto &[tokens, c] : std::map(sidecar.written.begin(), sidecar.written.end()))
    body["table"][std::to_string(tokens)] = {c.blockM, c.blockN, c.blockK, c.groupM, c.warps, c.stages};
  return body;
}

std::string currentVersions() {
  return fmt::format("moejit {}, CUDA {}.{}", MOEJIT_VERSION, assemblerVersion().first,
                     assemblerVersion().second);
}

} // namespace moejit::runtime
