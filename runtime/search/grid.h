#pragma once

#include "runtime/search/space.h"

namespace moejit::runtime {

/// For each tunable, the index of its value among its choices.
using GridPoint = std::vector<std::size_t>;

/// Every combination of some tunables' choices. A step takes one tunable to the choice before or after.
///
/// A seed may lie outside the grid: an index past a tunable's choices stands for another value, from which
/// every choice is one step away.
class Grid final : public SearchSpace<GridPoint> {
public:
  Grid(std::vector<std::size_t> choiceCounts, std::vector<GridPoint> seeds);

  std::vector<GridPoint> seeds() override { return seedPoints; }
  std::vector<GridPoint> reserveSeeds() override;
  std::vector<GridPoint> neighbours(const GridPoint &point) override;
  std::optional<GridPoint> combine(const GridPoint &base, const GridPoint &sum,
                                   const GridPoint &faster) override;

private:
  std::vector<std::size_t> choiceCounts;
  std::vector<GridPoint> seedPoints;
};

} // namespace moejit::runtime
