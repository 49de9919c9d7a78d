#pragma once

#include "moejit/error.h"
#include "moejit/tensor.h"

#include <optional>
#include <string>

namespace moejit {

/// One call of a Mixture-of-Experts layer. Names and meanings are those of vLLM's `fused_experts`.
///
/// There are M tokens, each routed to k of E experts; H is the hidden size and I the intermediate size. All
/// tensors are on one device, and have unit stride on their last axis.
struct MoeArguments {
  Tensor hiddenStates; ///< [M, H], bf16 or f16.
  Tensor w1;           ///< [E, 2 * I, H], gate rows first. Of the activations' type, or e4m3.
  Tensor w2;           ///< [E, H, I].
  Tensor topkWeights;  ///< [M, k], f32, contiguous.
  Tensor topkIds;      ///< [M, k], i32 or i64, contiguous. An id that names no local expert adds nothing.
  Tensor out;          ///< Like `hiddenStates`, and may be that very tensor.

  std::string activation = "silu";
  bool applyRouterWeightOnInput = false;
  std::optional<Tensor> expertMap; ///< i32: for each global expert, its local index or -1.

  // For e4m3 weights. All scales are f32.
  std::optional<Tensor> w1Scale, w2Scale; ///< [E], [E, rows, 1] per channel, or one per block.
  std::optional<Tensor> a1Scale, a2Scale; ///< One static scale for each product's activations.
  bool perChannelQuant = false;
  std::optional<std::array<int, 2>> blockShape; ///< Rows and columns of weights per scale.
};

/// The scratch memory that a call needs. It never falls as M grows, so the largest batch's serves all.
std::size_t workspaceBytes(const MoeArguments &arguments);

/// Queues the layer in `stream`, or runs it in the interpreter if the tensors are on the CPU.
///
/// `workspace` is on the tensors' device and may hold anything. Calls that may run together need one each.
/// Nothing waits for the GPU, so a CUDA graph can capture the call. Bad arguments throw ArgumentError.
void fusedExperts(const MoeArguments &arguments, void *workspace, std::size_t bytes, Stream stream);

} // namespace moejit
