#include "runtime/variants/launches.h"

#include "moejit/error.h"
#include "runtime/support/tensors.h"

#include <fmt/format.h>

namespace moejit::runtime {

Bindings usualBindings() {
  return {{"x.values", &Operands::xPrepared},
          {"x.scales", &Operands::xScale},
          {"x.nvfp4_scales", &Operands::xNvfp4Scales},
          {"w1.values", &Operands::w1Paired},
          {"w1.scales", &Operands::w1Scale},
          {"w1.global_scales", &Operands::w1GlobalScale},
          {"w1.zeros", &Operands::w1Zero},
          {"w1.bias", &Operands::w1Bias},
          {"w2.values", &Operands::w2},
          {"w2.scales", &Operands::w2Scale},
          {"w2.global_scales", &Operands::w2GlobalScale},
          {"w2.zeros", &Operands::w2Zero},
          {"w2.bias", &Operands::w2Bias},
          {"router_weights", &Operands::routerWeights},
          {"routing.ids", &Operands::ids},
          {"routing.expert_map", &Operands::expertMap},
          {"schedule.tiles", &Operands::tiles},
          {"schedule.route_in_slot", &Operands::routes},
          {"slot_of_route", &Operands::slots},
          {"tickets", &Operands::tickets},
          {"h_static_scale", &Operands::hStatic},
          {"h.values", &Operands::hPrepared},
          {"h.pieces", &Operands::hPreparedByEights},
          {"h.scales", &Operands::hScale},
          {"h.nvfp4_scales", &Operands::hNvfp4Scales},
          {"y", &Operands::y},
          {"y.per_route", &Operands::y},
          {"y.per_token", &Operands::out},
          {"out", &Operands::out}};
}

Tensor Operands::*Launch::operandFor(std::string_view argument) const {
  while (argument.find('.') != argument.rfind('.'))
    argument.remove_prefix(argument.find('.') + 1);
  const auto found = bindings.find(argument);
  if (found == bindings.end())
    throw Error(fmt::format("no operand is bound to the argument {} of {}", argument, program->file()));
  return found->second;
}

std::shared_ptr<Program> programOf(const Layer &layer, const KernelConfig &kernel) {
  return tileProgram(templateOf(layer, kernel.name), parametersOf(layer, kernel), *layer.target);
}

Launch inputLaunch(const Layer &layer) {
  const KernelConfig kernel =
      layer.quantizes() ? KernelConfig{"quantize", {{"IS_INPUT", true}}} : KernelConfig{"arrange", {}};
  return {programOf(layer, kernel),
          {{"source", layer.format().isW4A8() ? &Operands::xByFours : &Operands::x},
           {"static_scale", &Operands::xStatic},
           {"routing.ids", &Operands::ids},
           {"routing.expert_map", &Operands::expertMap},
           {"destination", &Operands::xPrepared},
           {"scales", &Operands::xScale},
           {"nvfp4_scales", &Operands::xNvfp4Scales}},
          [](std::int64_t tokens) { return tokens; },
          // The sort can start beside it only once all of its blocks have.
          /*persistent=*/true};
}

Launch intermediateLaunch(const Layer &layer, bool followsSort) {
  const bool sparse = followsSort && layer.routedExperts() > layer.experts;
  const KernelConfig kernel{"quantize", {{"IS_INPUT", false}, {"SPARSE", sparse}}};
  const auto rows = declarationsOf(layer, kernel).exported<std::int64_t>("rows_per_item");
  return {programOf(layer, kernel),
          {{"source", layer.format().isW4A8() ? &Operands::hByFours : &Operands::h},
           {"static_scale", &Operands::hStatic},
           {"tiles", &Operands::tiles},
           {"destination", &Operands::hPrepared},
           {"scales", &Operands::hScale},
           {"nvfp4_scales", &Operands::hNvfp4Scales}},
          [=](std::int64_t tokens) { return cdiv(tokens * layer.topk, rows); },
          /*persistent=*/sparse};
}

Launch sortLaunch(const Layer &layer, const SortOptions &options) {
  return {sortProgram(layer, options),
          {{"ids", &Operands::ids},
           {"expert_map", &Operands::expertMap},
           {"slots", &Operands::slots},
           {"tickets", &Operands::tickets},
           {"tiles", &Operands::tiles},
           {"routes", &Operands::routes}},
          [=](std::int64_t tokens) { return sortBlocks(tokens * layer.topk); }};
}

Launch combineLaunch(const Layer &layer, bool skipsSoleRoutes, bool resultsInSlots) {
  const KernelConfig kernel{"combine",
                            {{"SKIPS_SOLE_ROUTES", skipsSoleRoutes}, {"IN_SLOTS", resultsInSlots}}};
  const compiler::Declarations declared = declarationsOf(layer, kernel);
  const auto rows = declared.exported<std::int64_t>("rows_per_item");
  const auto itemsPerRow = declared.exported<std::int64_t>("items_per_row");
  return {programOf(layer, kernel), usualBindings(),
          [=](std::int64_t tokens) { return cdiv(tokens, rows) * itemsPerRow; }};
}

} // namespace moejit::runtime
