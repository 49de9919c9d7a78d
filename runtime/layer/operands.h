#pragma once

#include "moejit/moe.h"
#include "runtime/layer/layer_constants.h"

namespace moejit::runtime {

/// Every tensor that a launch may take: the caller's, seen as the templates declare them, and the
/// workspace's.
struct Operands {
  Operands(const Layer &layer, const LayerConstants &constants, const MoeArguments &arguments,
           void *workspace);

  std::int64_t tokens;
  Tensor x, out, ids, routerWeights, expertMap;
  Tensor w1Paired, w1Halves, w1Scale, w1GlobalScale, w1Zero, w1Bias;
  Tensor w2, w2Scale, w2GlobalScale, w2Zero, w2Bias, w2ByRow, w2ScaleByRow, w2ZeroByRow;
  Tensor xStatic, hStatic;
  Tensor xPrepared, xScale;             ///< As the tensor cores get it, which may be `x` itself.
  Tensor tiles, routes, slots, tickets; ///< What the sort writes.
  Tensor h, hPrepared, hScale;
  Tensor xNvfp4Scales, hNvfp4Scales;
  /// `x`, `h` and `hPrepared` with their columns in runs, for the kernels that shuffle those.
  Tensor xByFours, hByFours, hPreparedByEights;
  Tensor y; ///< A row per route. With one route per token it is `out`.

private:
  void viewWeights(const Layer &layer, const MoeArguments &arguments);
  void divide(const Layer &layer, const LayerConstants &constants, void *workspace);
};

inline constexpr std::int64_t kWorkspaceAlignment = 256;

/// The workspace that a call needs with any config, at any alignment.
std::size_t workspaceBytes(const Layer &layer, std::int64_t tokens);

/// `workspaceBytes` is too hot to ask the templates, so it rests on bounds. Throws Error if they do not hold.
void checkWorkspaceBounds(const LayerConstants &constants);

} // namespace moejit::runtime
