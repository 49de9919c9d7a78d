#include "runtime/variants/launches.h"

#include "runtime/support/tensors.h"
#include "runtime/variants/sort.h"

#include <algorithm>
#include <bit>

namespace moejit::runtime {
namespace {

/// The names that most templates give their arguments.
auto usualBindings() {
  return decltype(Launch::bindings){
      {"x", &Operands::xPrepared},
      {"x_scale", &Operands::xScale},
      {"w1", &Operands::w1Paired},
      {"w1_scale", &Operands::w1Scale},
      {"w1_zero", &Operands::w1Zero},
      {"w1_bias", &Operands::w1Bias},
      {"w2", &Operands::w2},
      {"w2_scale", &Operands::w2Scale},
      {"w2_zero", &Operands::w2Zero},
      {"w2_bias", &Operands::w2Bias},
      {"topk_weights", &Operands::routerWeights},
      {"ids", &Operands::ids},
      {"expert_map", &Operands::expertMap},
      {"tiles", &Operands::tiles},
      {"routes", &Operands::routes},
      {"h_static", &Operands::hStatic},
      {"h", &Operands::hPrepared},
      {"h_scale", &Operands::hScale},
      {"y", &Operands::y},
      {"out", &Operands::out},
  };
}

/// Of a template that has no tunables.
std::shared_ptr<Program> helperProgram(const Layer &layer, const std::string &name, Parameters own) {
  own.merge(parametersOf(layer));
  return tileProgram(templateOf(layer, name), own, *layer.target);
}

Launch prepareInput(const Layer &layer) {
  return {layer.widens() ? helperProgram(layer, "arrange", {{"WIDTH", layer.hidden}})
                         : helperProgram(layer, "quantize",
                                         {{"WIDTH", layer.hidden},
                                          {"GROUP", inputGroup(layer)},
                                          {"STATIC", layer.staticInputScale},
                                          {"ROUTED", layer.globalExperts > 0}}),
          {{"source", &Operands::x},
           {"static", &Operands::xStatic},
           {"ids", &Operands::ids},
           {"expert_map", &Operands::expertMap},
           {"target", &Operands::xPrepared},
           {"scales", &Operands::xScale}},
          [](std::int64_t tokens) { return tokens; },
          // The sort can start beside it only once all of its blocks have.
          true};
}

Launch prepareIntermediate(const Layer &layer, bool sorted) {
  const bool sparse = sorted && layer.routedExperts() > layer.experts;
  // A block with much less than 2,048 values spends its time on starting.
  const std::int64_t rows = std::clamp<std::int64_t>(
      std::bit_floor(static_cast<unsigned>(2048 / layer.intermediate)), 1, layer.widens() ? 4 : 8);
  Parameters own{{"WIDTH", layer.intermediate}, {"ROWS", rows}, {"SPARSE", sparse}};
  if (layer.quantizes())
    own.insert({{"STATIC", layer.staticIntermediateScale}, {"GROUP", intermediateGroup(layer, 0)}});
  return {helperProgram(layer, layer.widens() ? "arrange" : "quantize", own),
          {{"source", &Operands::h},
           {"static", &Operands::hStatic},
           {"tiles", &Operands::tiles},
           {"target", &Operands::hPrepared},
           {"scales", &Operands::hScale}},
          [=](std::int64_t tokens) { return cdiv(tokens * layer.topk, rows); },
          sparse};
}

Launch sort(const Layer &layer, std::int64_t blockM) {
  return {sortProgram(layer, blockM), usualBindings(),
          [=](std::int64_t tokens) { return sortBlocks(tokens * layer.topk); }};
}

Launch combine(const Layer &layer, bool sorted) {
  const std::int64_t rows = layer.globalExperts > 0 ? 1 : 2, columns = layer.globalExperts > 0 ? 2048 : 512;
  return {helperProgram(layer, "combine", {{"ROWS", rows}, {"COLUMNS", columns}, {"SKIPS_LONE", sorted}}),
          usualBindings(),
          [=](std::int64_t tokens) { return cdiv(tokens, rows) * cdiv(layer.hidden, columns); }};
}

Launch tiled(const Layer &layer, const KernelConfig &kernel, std::int64_t parts) {
  const std::int64_t blockM = kernel("SORTED") ? kernel("BLOCK_M") : 1;
  auto items = [=](std::int64_t tokens) {
    const std::int64_t routes = tokens * layer.topk;
    return std::min(routes, routes / blockM + layer.experts) * parts;
  };
  auto bindings = usualBindings();
  if (kernel("QUANTIZES"))
    bindings["x"] = &Operands::x;
  return {programOf(layer, kernel), bindings, items, true};
}

Launch vector(const Layer &layer, const KernelConfig &kernel, std::int64_t itemsPerToken) {
  auto bindings = usualBindings();
  bindings["x"] = &Operands::x;
  bindings["h"] = &Operands::h;
  bindings["w1"] = &Operands::w1Halves;
  bindings["w2"] = &Operands::w2ByRow;
  bindings["w2_scale"] = &Operands::w2ScaleByRow;
  return {programOf(layer, kernel), bindings, [=](std::int64_t tokens) { return tokens * itemsPerToken; }};
}

} // namespace

std::shared_ptr<Program> programOf(const Layer &layer, const KernelConfig &kernel) {
  return tileProgram(templateOf(layer, kernel.name), parametersOf(layer, kernel), *layer.target);
}

std::vector<Launch> launchesOf(const Layer &layer, const Config &config) {
  const KernelConfig &first = config.front(), &last = config.back();
  const std::int64_t firstParts = cdiv(layer.intermediate, first("BLOCK_N"));
  const std::int64_t lastParts = cdiv(layer.hidden, last("BLOCK_N") * last("CHUNKS", 1));
  if (first.name == "gate_up_vector")
    return {vector(layer, first, layer.topk * firstParts), vector(layer, last, lastParts)};

  std::vector<Launch> launches;
  if (layer.preparesInput() && !first("QUANTIZES"))
    launches.push_back(prepareInput(layer));
  if (first("SORTED"))
    launches.push_back(sort(layer, first("BLOCK_M")));
  if (first.name == "fused") {
    launches.push_back(tiled(layer, first, 1));
  } else {
    launches.push_back(tiled(layer, first, firstParts));
    if (preparesIntermediate(layer, first("H_GROUP"))) {
      launches.back().bindings["h"] = &Operands::h;
      launches.push_back(prepareIntermediate(layer, first("SORTED") != 0));
    }
    launches.push_back(tiled(layer, last, lastParts));
  }
  if (layer.topk > 1)
    launches.push_back(combine(layer, first("SORTED") != 0));
  return launches;
}

} // namespace moejit::runtime
