#pragma once

#include "moejit/moe.h"
#include "runtime/layer/layer.h"

namespace moejit::runtime {

/// Every tensor that a launch may take: the caller's, seen as the templates declare them, and the
/// workspace's.
struct Operands {
  /// The groups are the columns per scale of the input and of the intermediate, or 0 for all.
  Operands(const Layer &layer, const MoeArguments &arguments, void *workspace, std::int64_t inputGroup,
           std::int64_t intermediateGroup);

  std::int64_t tokens;
  Tensor x, out, ids, routerWeights, expertMap;
  Tensor w1Paired, w1Halves, w1Scale, w1Zero, w1Bias;
  Tensor w2, w2Scale, w2Zero, w2Bias, w2ByRow, w2ScaleByRow;
  Tensor xStatic, hStatic;
  Tensor xPrepared, xScale; ///< As the tensor cores get it, which may be `x` itself.
  Tensor tiles, routes;
  Tensor h, hPrepared, hScale;
  Tensor y; ///< A row per route. With one route per token it is `out`.

private:
  void viewWeights(const Layer &layer, const MoeArguments &arguments);
  void divide(const Layer &layer, void *workspace, std::int64_t inputGroup, std::int64_t intermediateGroup);
};

inline constexpr std::int64_t kWorkspaceAlignment = 256;

/// The workspace that a call needs with any config, at any alignment.
std::size_t workspaceBytes(const Layer &layer, std::int64_t tokens);

} // namespace moejit::runtime
