#include "runtime/moe/launches.h"

#include "runtime/moe/sort.h"
#include "runtime/moe/sources.h"
#include "runtime/support/tensors.h"

namespace moejit::runtime {
namespace {

/// The names that most templates give their arguments.
auto usualBindings(const Layer &layer) {
  return decltype(Launch::bindings){
      {"x", layer.fp8() ? &Operands::xQuantized : &Operands::x},
      {"x_scale", &Operands::xScale},
      {"w1", &Operands::w1Paired},
      {"w1_scale", &Operands::w1Scale},
      {"w2", &Operands::w2},
      {"w2_scale", &Operands::w2Scale},
      {"topk_weights", &Operands::routerWeights},
      {"ids", &Operands::ids},
      {"expert_map", &Operands::expertMap},
      {"tiles", &Operands::tiles},
      {"routes", &Operands::routes},
      {"h_static", &Operands::hStatic},
      {"h", layer.fp8() ? &Operands::hQuantized : &Operands::h},
      {"h_scale", &Operands::hScale},
      {"y", &Operands::y},
      {"out", &Operands::out},
  };
}

Launch quantizeInput(const Layer &layer, std::int64_t group) {
  return {tileProgram(builtInTemplate("quantize"), {{"T", layer.activations},
                                                    {"WIDTH", layer.hidden},
                                                    {"GROUP", group},
                                                    {"STATIC", layer.staticInputScale}}),
          {{"source", &Operands::x},
           {"static", &Operands::xStatic},
           {"target", &Operands::xQuantized},
           {"scales", &Operands::xScale}},
          [](std::int64_t tokens) { return tokens; },
          // The sort can start beside it only once all of its blocks have.
          true};
}

Launch quantizeHidden(const Layer &layer) {
  const std::int64_t rows = layer.intermediate <= 512 ? 4 : layer.intermediate <= 1024 ? 2 : 1;
  return {tileProgram(builtInTemplate("quantize"),
                      {{"T", layer.activations}, {"WIDTH", layer.intermediate}, {"ROWS", rows}}),
          {{"source", &Operands::h}, {"target", &Operands::hQuantized}, {"scales", &Operands::hScale}},
          [=](std::int64_t tokens) { return cdiv(tokens * layer.topk, rows); }};
}

Launch sort(const Layer &layer, std::int64_t blockM) {
  return {sortProgram(layer, blockM, layer.fp8()), usualBindings(layer),
          [=](std::int64_t tokens) { return sortBlocks(tokens * layer.topk); }};
}

Launch combine(const Layer &layer) {
  constexpr std::int64_t kRows = 2, kColumns = 512;
  return {programOf(layer, {"combine", {{"ROWS", kRows}, {"COLUMNS", kColumns}}}), usualBindings(layer),
          [=](std::int64_t tokens) { return cdiv(tokens, kRows) * cdiv(layer.hidden, kColumns); }};
}

Launch tiled(const Layer &layer, const Product &product, std::int64_t parts) {
  const std::int64_t blockM = product("SORTED") ? product("BLOCK_M") : 1;
  auto items = [=](std::int64_t tokens) {
    const std::int64_t routes = tokens * layer.topk;
    return std::min(routes, routes / blockM + layer.experts) * parts;
  };
  return {programOf(layer, product), usualBindings(layer), items, true};
}

Launch vector(const Layer &layer, const Product &product, std::int64_t itemsPerToken) {
  auto bindings = usualBindings(layer);
  bindings["x"] = &Operands::x;
  bindings["h"] = &Operands::h;
  bindings["w1"] = &Operands::w1Halves;
  bindings["w2"] = &Operands::w2ByRow;
  bindings["w2_scale"] = &Operands::w2ScaleByRow;
  return {programOf(layer, product), bindings, [=](std::int64_t tokens) { return tokens * itemsPerToken; }};
}

} // namespace

std::shared_ptr<Program> programOf(const Layer &layer, const Product &product) {
  return tileProgram(builtInTemplate(product.name), parametersOf(layer, product));
}

std::vector<Launch> launchesOf(const Layer &layer, const Config &config) {
  const Product &first = config.front(), &last = config.back();
  const std::int64_t firstParts = cdiv(layer.intermediate, first("BLOCK_N"));
  const std::int64_t lastParts = cdiv(layer.hidden, last("BLOCK_N") * last("CHUNKS", 1));
  if (first.name == "gate_up_vector")
    return {vector(layer, first, layer.topk * firstParts), vector(layer, last, lastParts)};

  std::vector<Launch> launches;
  if (layer.fp8())
    launches.push_back(quantizeInput(layer, inputGroup(layer, first("BLOCK_M"))));
  if (first("SORTED"))
    launches.push_back(sort(layer, first("BLOCK_M")));
  if (first.name == "fused") {
    launches.push_back(tiled(layer, first, 1));
  } else {
    launches.push_back(tiled(layer, first, firstParts));
    if (layer.fp8() && !layer.staticHiddenScale && first("H_GROUP") == 0) {
      launches.back().bindings["h"] = &Operands::h;
      launches.push_back(quantizeHidden(layer));
    }
    launches.push_back(tiled(layer, last, lastParts));
  }
  if (layer.topk > 1)
    launches.push_back(combine(layer));
  return launches;
}

} // namespace moejit::runtime
