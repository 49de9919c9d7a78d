#include "runtime/moe/layer.h"

#include "runtime/support/messages.h"

namespace moejit::runtime {
namespace {

constexpr std::int64_t kMostExperts = 16384; // The sort keeps two counters for each in shared memory.
constexpr std::int64_t kMostChoices = 256;
constexpr std::int64_t kWidestRow = 65536;

} // namespace

void checkLayer(const Layer &layer) {
  if (layer.experts < 1 || layer.experts > kMostExperts)
    refuse("w1 must hold 1 to {} experts, but holds {}", kMostExperts, layer.experts);
  if (layer.topk < 1 || layer.topk > kMostChoices)
    refuse("topk_ids must have 1 to {} choices per token, but has {}", kMostChoices, layer.topk);
  // The copy engine needs rows that start at multiples of 16 bytes.
  const int unit = 16 / sizeOf(layer.weights());
  for (const auto &[name, width] : {std::pair("hidden size, the last axis of w1,", layer.hidden),
                                    std::pair("intermediate size, the last axis of w2,", layer.intermediate)})
    if (width < unit || width > kWidestRow || width % unit != 0)
      refuse("the {} must be a multiple of {} up to {}, but is {}", name, unit, kWidestRow, width);
  const std::int64_t columns = layer.blockColumns;
  if (layer.scaling == Scaling::Block &&
      (layer.blockRows < 1 || (columns != 32 && columns != 64 && columns != 128)))
    refuse("block_shape must be a positive number of rows and 32, 64 or 128 columns, but is [{}, {}]",
           layer.blockRows, columns);
}

Parameters parametersOf(const Layer &layer) {
  return {{"E", layer.experts},
          {"H", layer.hidden},
          {"I", layer.intermediate},
          {"TOPK", layer.topk},
          {"T", layer.activations},
          {"W", layer.weights()},
          {"SCALE_ROWS", std::max<std::int64_t>(layer.blockRows, 1)},
          {"SCALE_COLUMNS", layer.blockColumns},
          {"X_STATIC", layer.staticInputScale},
          {"H_STATIC", layer.staticHiddenScale},
          {"WEIGHT_ON_INPUT", layer.weightOnInput},
          {"IDS", layer.ids},
          {"GLOBAL_EXPERTS", layer.globalExperts}};
}

std::string describe(const Layer &layer) {
  const std::array<std::string, 4> formats{
      std::string(nameOf(layer.activations)), "fp8 per tensor", "fp8 per channel",
      fmt::format("fp8 in {}x{} blocks", layer.blockRows, layer.blockColumns)};
  return fmt::format("E={}{} top-{} H={} I={} {}", layer.experts,
                     layer.globalExperts > 0 ? fmt::format(" of {}", layer.globalExperts) : "", layer.topk,
                     layer.hidden, layer.intermediate, formats.at(static_cast<size_t>(layer.scaling)));
}

} // namespace moejit::runtime
