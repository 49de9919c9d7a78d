// The table of weight formats. All else that depends on a format reads its row.

#pragma once

#include "moejit/moe.h"

#include <span>

namespace moejit::runtime {

/// Which servers write a format's name in the file name of a table.
enum class NamedBy : std::uint8_t { Both, Sglang, Neither };

/// How weights are stored, how they are scaled, and which activations they meet.
struct Format {
  /// How vLLM's and SGLang's own kernels treat a format. Tables that they load must follow suit.
  struct Servers {
    NamedBy namedBy = NamedBy::Both;
    bool sglangCountsBytes = false; ///< Whether the N in SGLang's file names is the bytes of a packed row.
    /// Whether vLLM may use its kernel for grouped integers, which needs SPLIT_K in every entry.
    bool vllmNeedsSplitK = false;
    /// Whether vLLM gives small batches to a CUDA kernel whose steps must be whole groups.
    bool vllmStepsByGroups = false;
  };

  Quantization quantization = Quantization::None;
  std::string_view name = {}; ///< vLLM's, such as "fp8_w8a8".
  std::string_view flag = {}; ///< The argument of Python's `fused_experts` that selects it.

  std::int64_t bits = 16;           ///< Of one weight. Narrow weights are packed into bytes.
  std::optional<DType> stored = {}; ///< The dtype of the caller's weights, unless it is the activations'.
  std::string_view encoding = {};   ///< The templates' name for what a weight's bits mean.
  /// The encoding of weights that arrive as U8 although `stored` is I8. Empty if they may not.
  std::string_view unsignedEncoding = {};
  bool floats = false;       ///< Whether the weights are floating-point numbers.
  bool zeroPoints = false;   ///< Whether the weights may have zero points, if they are unsigned.
  bool globalScales = false; ///< Whether each matrix has a factor of its own, beside its groups' scales.

  /// What activations are quantised to. None if they stay in 16 bits, and U8 for pairs of E2M1.
  std::optional<DType> quantizedActivations = {};

  /// The only dtype of scales, where U8 stands for E8M0. Otherwise they may be F32, BF16 or F16, and those of
  /// floats E8M0 too.
  std::optional<DType> fixedScaleType = {};
  std::int64_t fixedGroup = 0; ///< The only number of columns per scale, or 0 if the caller chooses.
  /// The columns per scale that `jit-tune` assumes, for a format whose checkpoints always have groups.
  std::int64_t usualGroup = 0;

  /// For the cost model: cycles of an SM to dequantise one weight, from the instructions and a few timings.
  double dequantizeCycles = 0;
  Servers servers = {};

  bool quantizesActivations() const { return quantizedActivations.has_value(); }
  bool isW8A8() const { return quantizesActivations() && bits == 8; }
  bool isW4A8() const { return quantizedActivations == DType::E4M3 && bits == 4; }
  bool isW4A4() const { return quantizedActivations == DType::U8; }
};

/// Every format but the unquantised one, in the order of `Quantization`.
std::span<const Format> quantizedFormats();

const Format &formatFor(Quantization quantization);
/// Null for a format that moejit cannot run. The unquantised format's name is empty.
const Format *formatNamed(std::string_view name);

/// Such as "fp8_w8a8 or int8_w8a8": the formats with some property, for a message.
std::string formatsWhere(bool (*hasProperty)(const Format &));

} // namespace moejit::runtime
