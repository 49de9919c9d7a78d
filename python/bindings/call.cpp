#include "python/bindings/call.h"

#include "runtime/layer/layer.h"
#include "runtime/support/expectations.h"
#include "runtime/support/tensors.h"

#include <pybind11/stl.h>

namespace py = pybind11;

namespace moejit::python {

using runtime::refuse;

bool Call::nextFlag(std::string_view name) { return castOrRefuse<bool>(next(), name, "a bool"); }

std::optional<double> Call::nextNumber(std::string_view name) {
  return castOrRefuse<std::optional<double>>(next(), name, "a number");
}

/// For small tensors, which cost little to copy. Routers and quantisers give slices of larger ones, and
/// weights and scales in narrow floats.
std::optional<Tensor> Call::nextConverted(std::string_view name, ByteFormat allowed) {
  const py::handle object = next();
  const std::optional<Tensor> given = toOptionalTensor(object, name, allowed);
  const bool narrow = given && (given->dtype == DType::BF16 || given->dtype == DType::F16 ||
                                (given->dtype == DType::U8 && byteFormatOf(object) == ByteFormat::E8M0));
  if (!given || (!narrow && runtime::isContiguous(*given)))
    return given;
  return toTensor(copies.emplace_back((narrow ? object.attr("float")() : object).attr("contiguous")()), name);
}

void Call::readFormat(py::handle w1, py::handle w2) {
  // In the order of `Quantization`.
  constexpr std::array kFlags{"use_fp8_w8a8",   "use_int8_w8a8",  "use_fp8_w8a16",
                              "use_int8_w8a16", "use_int4_w4a16", "use_mxfp4_w4a16"};
  for (size_t i = 0; i < kFlags.size(); ++i)
    if (nextFlag(kFlags.at(i))) {
      if (arguments.quantization != Quantization::None)
        refuse("{} cannot go with use_{}", kFlags.at(i), runtime::nameOf(arguments.quantization));
      arguments.quantization = static_cast<Quantization>(i + 1);
    }
  if (const bool plain = arguments.quantization == Quantization::None;
      plain != (sizeOf(arguments.w1.dtype) > 1))
    refuse("w1 is {}, but {}", nameOf(arguments.w1.dtype),
           plain ? fmt::format("none of {} is True", fmt::join(kFlags, ", "))
                 : fmt::format("use_{} is True", runtime::nameOf(arguments.quantization)));
  if (arguments.w1.dtype == DType::U8 && arguments.quantization != Quantization::Mxfp4W4A16)
    for (const auto &[name, weights] : {std::pair("w1", w1), {"w2", w2}})
      if (byteFormatOf(weights) == ByteFormat::E2M1Pairs)
        refuse("{} is float4_e2m1fn_x2, but use_{} is True", name, runtime::nameOf(arguments.quantization));
  arguments.perChannelQuant = nextFlag("per_channel_quant");
  arguments.blockShape = castOrRefuse<decltype(arguments.blockShape)>(next(), "block_shape", "two integers");
  arguments.w1Scale = nextTensor("w1_scale", ByteFormat::E8M0);
  arguments.w2Scale = nextTensor("w2_scale", ByteFormat::E8M0);
  arguments.w1Zp = nextTensor("w1_zp");
  arguments.w2Zp = nextTensor("w2_zp");
  arguments.a1Scale = nextConverted("a1_scale", ByteFormat::E8M0);
  arguments.a2Scale = nextConverted("a2_scale", ByteFormat::E8M0);
  arguments.a1qScale = nextConverted("a1q_scale", ByteFormat::E8M0);
  arguments.powerOfTwoScales = nextFlag("power_of_two_scales");
}

Call::Call(py::handle values) : values(values) {
  const py::handle input = next(), w1 = next(), w2 = next();
  arguments.hiddenStates = toTensor(input, "hidden_states");
  arguments.w1 = toTensor(w1, "w1", ByteFormat::E2M1Pairs);
  arguments.w2 = toTensor(w2, "w2", ByteFormat::E2M1Pairs);
  arguments.topkWeights = nextConverted("topk_weights");
  arguments.topkIds = nextConverted("topk_ids").value_or(Tensor());
  out = py::reinterpret_borrow<py::object>(next());
  arguments.out = toTensor(out.is_none() ? out = resultFor(input, arguments.hiddenStates.dtype) : out, "out");
  if (workspace = nextTensor("workspace"); workspace) {
    runtime::expectBeside("workspace", *workspace, "hidden_states", arguments.hiddenStates.device);
    runtime::expectContiguous("workspace", *workspace);
  }
  arguments.activation = castOrRefuse<std::string>(next(), "activation", "a string");
  arguments.gemm1Alpha = nextNumber("gemm1_alpha");
  arguments.gemm1Beta = nextNumber("gemm1_beta");
  arguments.gemm1ClampLimit = nextNumber("gemm1_clamp_limit");
  arguments.applyRouterWeightOnInput = nextFlag("apply_router_weight_on_input");
  const auto experts = castOrRefuse<std::int64_t>(next(), "global_num_experts", "an integer");
  arguments.expertMap = nextTensor("expert_map");
  // The C++ API reads this from the tensors, so it only has to agree with them. vLLM leaves fused
  // shared experts out of the count.
  if (const std::int64_t actual = arguments.expertMap.value_or(arguments.w1).shape[0];
      experts != -1 && (experts < 1 || experts > actual))
    refuse("global_num_experts is {}, but {} has {}", experts,
           arguments.expertMap ? "expert_map" : "there is no expert_map and w1", actual);
  arguments.w1Bias = nextTensor("w1_bias");
  arguments.w2Bias = nextTensor("w2_bias");
  readFormat(w1, w2);
  arguments.batchInvariant = nextFlag("batch_invariant");
}

} // namespace moejit::python
