#include "runtime/search/grid.h"

#include <algorithm>
#include <iterator>

namespace moejit::runtime {

Grid::Grid(std::vector<size_t> choiceCounts, std::vector<GridPoint> seeds)
    : choiceCounts(std::move(choiceCounts)), seedPoints(std::move(seeds)) {}

std::vector<GridPoint> Grid::reserveSeeds() {
  std::vector<GridPoint> steps;
  for (const GridPoint &seed : seedPoints)
    std::ranges::move(neighbours(seed), std::back_inserter(steps));
  return steps;
}

std::vector<GridPoint> Grid::neighbours(const GridPoint &point) {
  std::vector<GridPoint> steps;
  for (size_t tunable = 0; tunable < choiceCounts.size(); ++tunable) {
    const size_t current = point.at(tunable), count = choiceCounts[tunable];
    for (size_t choice = 0; choice < count; ++choice)
      if (current >= count || choice + 1 == current || choice == current + 1)
        steps.emplace_back(point)[tunable] = choice;
  }
  return steps;
}

std::optional<GridPoint> Grid::combine(const GridPoint &base, const GridPoint &sum, const GridPoint &faster) {
  GridPoint combined = sum;
  for (size_t tunable = 0; tunable < combined.size(); ++tunable)
    if (sum[tunable] == base[tunable])
      combined[tunable] = faster[tunable];
  return combined;
}

} // namespace moejit::runtime
