#pragma once

#include "moejit/error.h"
#include "moejit/routing.h"
#include "moejit/tensor.h"

#include <optional>
#include <string>
#include <vector>

namespace moejit {

/// The bits of the weights and of the activations that meet them. docs/formats.md has each layout.
enum class Quantization : std::uint8_t {
  None,
  Fp8W8A8,
  Int8W8A8,
  Fp8W8A16,
  Int8W8A16,
  Int4W4A16,
  Mxfp4W4A16,
  Nvfp4W4A16,
  Mxfp4W4A8,
  Int4W4A8,
  Nvfp4W4A4
};

/// One call of a Mixture-of-Experts layer. Names and meanings are those of vLLM's `fused_experts`.
///
/// There are M tokens, each routed to k of E experts; H is the hidden size and I the intermediate size. All
/// tensors are on one device. The last axis is contiguous, except in weights' scales and zero points.
struct MoeArguments {
  Tensor hiddenStates; ///< [M, H], bf16 or f16; or quantised, with `a1qScale`.
  Tensor w1;           ///< [E, 2 * I, H], gate rows first; [E, I, H] without a gate.
  Tensor w2;           ///< [E, H, I].
  /// [M, k], f32, contiguous. Without it every weight is 1.
  std::optional<Tensor> topkWeights;
  Tensor topkIds; ///< [M, k], i32 or i64, contiguous. An id that names no local expert adds nothing.
  Tensor out;     ///< [M, H], bf16 or f16. It may be `hiddenStates` itself.

  /// One of vLLM's names, or a `def activation` in the tile language.
  std::string activation = "silu";
  std::optional<double> gemm1Alpha, gemm1Beta, gemm1ClampLimit;
  bool applyRouterWeightOnInput = false;
  std::optional<Tensor> expertMap;      ///< i32: for each global expert, its local index or -1.
  std::optional<Tensor> w1Bias, w2Bias; ///< [E, rows], f32 or like `out`.

  Quantization quantization = Quantization::None;
  bool perChannelQuant = false;
  /// Rows and columns of weights per scale. 0 rows mean groups of columns in each row.
  std::optional<std::array<int, 2>> blockShape;
  std::optional<Tensor> w1Scale, w2Scale; ///< f32, bf16 or f16; u8 for E8M0; e4m3 for NVFP4.
  /// NVFP4's factors on whole matrices, f32: [E], or for `w1` [E, 2] with the gate's first.
  std::optional<Tensor> w1GlobalScale, w2GlobalScale;
  std::optional<Tensor> w1Zp, w2Zp;       ///< Zero points of unsigned weights.
  std::optional<Tensor> a1Scale, a2Scale; ///< One static scale for each product's activations.
  std::optional<Tensor> a1qScale;         ///< The scales that `hiddenStates` was quantised with.
  bool powerOfTwoScales = false;          ///< Rounds dynamic scales of activations up to a power of two.

  /// Gives a token's result the same bits in every batch.
  bool batchInvariant = false;
};

/// The scratch memory that a call needs. It never falls as M grows, so the largest batch's serves all.
std::size_t workspaceBytes(const MoeArguments &arguments);

/// Queues the layer in `stream`, or runs it in the interpreter if the tensors are on the CPU.
///
/// `workspace` is on the tensors' device and may hold anything. Calls that may run together need one each.
/// Nothing waits for the GPU, so a CUDA graph can capture the call. Bad arguments throw ArgumentError.
void fusedExperts(const MoeArguments &arguments, void *workspace, std::size_t bytes, Stream stream);

/// `selectExperts` into the arguments' `topkWeights` and `topkIds`, and then `fusedExperts`.
void fusedMoe(const MoeArguments &arguments, const Router &router, void *workspace, std::size_t bytes,
              Stream stream);

/// Compiles and loads all that calls like this one need for 1 to `maxTokens` tokens, and launches nothing.
/// Gives the tables that their configs come from.
std::vector<std::string> warmup(const MoeArguments &arguments, std::int64_t maxTokens);

} // namespace moejit
