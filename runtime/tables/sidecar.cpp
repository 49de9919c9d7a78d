#include "runtime/tables/sidecar.h"

#include "runtime/cuda/assembler.h"
#include "runtime/layer/layer_json.h"
#include "runtime/support/messages.h"
#include "runtime/tables/sidecar_format1.h"
#include "runtime/tables/table_name.h"

#include <cmath>

namespace moejit::runtime {
namespace {

constexpr int kFormat = 2;

double toHundredths(double value) { return std::round(value * 100) / 100; }

auto distinguishingFields(const Layer &layer) {
  return std::tuple(layer.hidden, layer.topk, layer.routedExperts(),
                    layer.staticInputScale || layer.staticIntermediateScale, layer.quantization,
                    layer.dequantizes() ? layer.blockColumns : 0, layer.unsignedWeights,
                    layer.activation.halves, layer.input != Input::Plain, layer.powerOfTwoScales,
                    layer.batchInvariant, layer.isForced() || layer.needsCheck() ? layer.target->name : "");
}

std::int64_t integerFrom(const Json &value) {
  const std::optional<std::int64_t> number = integerOf(value);
  if (!number)
    refuse("{:.60} must be an integer", dumpJson(value));
  return *number;
}

auto entriesOf(const Json &object) {
  if (object.size() > kMostEntries)
    refuse("a table has at most {} entries, but this has {}", kMostEntries, object.size());
  return object.items();
}

Sidecar sidecarFrom(const Json &body, const fs::path &table) {
  const std::int64_t format = integerFrom(body.at("format"));
  if (format < 1 || format > kFormat)
    refuse("this moejit reads formats 1 to {}, but the file has format {}", kFormat, format);
  Sidecar sidecar;
  for (const auto &[tokens, values] : entriesOf(body.at("table"))) {
    auto at = [&, &list = values](size_t i) { return integerFrom(list.at(i)); };
    setEntry(sidecar.written, integerFrom(tokens), {at(0), at(1), at(2), at(3), at(4), at(5)});
  }
  for (const Json &model : body.at("models")) {
    const Layer layer =
        format == 1 ? layerFromSidecarFormat1(model, table) : layerFromJson(model.at("layer"));
    auto &entries = sidecar.models[ModelKey::of(layer)];
    for (const auto &[tokens, entry] : entriesOf(model.at("entries")))
      entries[integerFrom(tokens)] = {entry.at("config"), entry.at("microseconds"),
                                      entry.at("default_microseconds"), entry.at("measured"),
                                      entry.at("versions")};
  }
  return sidecar;
}

} // namespace

std::weak_ordering ModelKey::operator<=>(const ModelKey &other) const {
  return distinguishingFields(layer) <=> distinguishingFields(other.layer);
}

void Sidecar::set(const Layer &layer, std::int64_t tokens, const Tuned &tuned) {
  const ModelKey key = ModelKey::of(layer);
  if (auto model = models.extract(key)) {
    model.key() = key;
    models.insert(std::move(model));
  }
  models[key][tokens] = tuned;
}

Sidecar parseSidecar(std::string_view bytes, std::string_view name, std::optional<std::string> table) {
  const Json body = parseJson(bytes, name);
  try {
    return sidecarFrom(body, table ? std::move(*table) : tableOf(name));
  } catch (const ArgumentError &error) {
    refuse("{}: {}", name, error.what());
  } catch (const Json::exception &error) {
    refuse("{}: not a sidecar: {}", name, causeOf(error));
  }
}

Json toJson(const Sidecar &sidecar) {
  Json body{{"format", kFormat}, {"models", Json::array()}, {"table", Json::object()}};
  for (const auto &[key, entries] : sidecar.models) {
    Json model{{"layer", toJson(key.layer)}, {"entries", Json::object()}};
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
