#pragma once
#include "runtime/moe/ranking.h"
#include <bit>
namespace moejit::runtime {
struct Selector {
  using Point = std::int64_t;
  struct Choice {
    Config config;
  };
  Selector(const Layer &layer, const Gpu &gpu) : layer(layer), gpu(gpu) {}
  Point pointFor(std::int64_t t) const { return std::bit_ceil((std::uint64_t)t); }
  Choice choose(Point p) const { return {rankConfigs({layer, gpu, p}, 1).front()}; }
  Layer layer;
  Gpu gpu;
};
} // namespace moejit::runtime
