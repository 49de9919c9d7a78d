#include "python/bindings/call.h"

#include "runtime/layer/call_tensors.h"
#include "runtime/layer/formats.h"
#include "runtime/support/expectations.h"
#include "runtime/support/tensors.h"

#include <fmt/ranges.h>
#include <pybind11/stl.h>

namespace py = pybind11;

namespace moejit::python {
namespace {

using runtime::refuse;
using ReadArgument = CallReader::ReadArgument;

/// Routers and quantisers give slices of larger tensors, and weights and scales in narrow floats.
Tensor toContiguousAndWide(Call &call, py::handle value, std::string_view name, ByteFormat allowed) {
  const Tensor given = toTensor(value, name, allowed);
  const bool narrow = given.dtype == DType::BF16 || given.dtype == DType::F16 ||
                      (given.dtype == DType::U8 && byteFormatOf(value) == ByteFormat::E8M0);
  if (!narrow && runtime::isContiguous(given))
    return given;
  return toTensor(call.copies.emplace_back((narrow ? value.attr("float")() : value).attr("contiguous")()),
                  name);
}

ReadArgument readTensor(const runtime::CallTensor &tensor) {
  const ByteFormat allowed = tensor.name == "w1" || tensor.name == "w2" ? ByteFormat::E2M1Pairs
                             : tensor.name.ends_with("_scale")          ? ByteFormat::E8M0
                                                                        : ByteFormat::None;
  // The routing and the activations' scales are small, and so cost little to copy.
  const bool copyable = std::ranges::any_of(
      std::array{"topk_", "a1", "a2"}, [&](const char *prefix) { return tensor.name.starts_with(prefix); });
  return [=](Call &call, py::handle value, std::string_view name) {
    if (!value.is_none() || !tensor.isOptional())
      tensor.set(call.arguments,
                 copyable ? toContiguousAndWide(call, value, name, allowed) : toTensor(value, name, allowed));
  };
}

ReadArgument readFormatFlag(const runtime::Format &format) {
  return [&format](Call &call, py::handle value, std::string_view name) {
    if (!castOrRefuse<bool>(value, name, "a bool"))
      return;
    if (call.arguments.quantization != Quantization::None)
      refuse("{} cannot go with {}", name, runtime::formatFor(call.arguments.quantization).flag);
    call.arguments.quantization = format.quantization;
  };
}

template <typename Value>
ReadArgument readOption(Value MoeArguments::*member, std::string_view kind) {
  return [=](Call &call, py::handle value, std::string_view name) {
    call.arguments.*member = castOrRefuse<Value>(value, name, kind);
  };
}

std::map<std::string_view, ReadArgument> readersByName() {
  std::map<std::string_view, ReadArgument> readers{
      {"activation", readOption(&MoeArguments::activation, "a string")},
      {"gemm1_alpha", readOption(&MoeArguments::gemm1Alpha, "a number")},
      {"gemm1_beta", readOption(&MoeArguments::gemm1Beta, "a number")},
      {"gemm1_clamp_limit", readOption(&MoeArguments::gemm1ClampLimit, "a number")},
      {"apply_router_weight_on_input", readOption(&MoeArguments::applyRouterWeightOnInput, "a bool")},
      {"per_channel_quant", readOption(&MoeArguments::perChannelQuant, "a bool")},
      {"block_shape", readOption(&MoeArguments::blockShape, "two integers")},
      {"power_of_two_scales", readOption(&MoeArguments::powerOfTwoScales, "a bool")},
      {"batch_invariant", readOption(&MoeArguments::batchInvariant, "a bool")}};
  for (const runtime::Format &format : runtime::quantizedFormats())
    readers[format.flag] = readFormatFlag(format);
  for (const runtime::CallTensor &tensor : runtime::kCallTensors)
    readers[tensor.name] = readTensor(tensor);

  // The C++ API requires `out`, takes the workspace apart from the arguments, and counts the experts itself.
  readers["out"] = [](Call &call, py::handle value, std::string_view /*name*/) {
    call.out = py::reinterpret_borrow<py::object>(value);
  };
  readers["workspace"] = [](Call &call, py::handle value, std::string_view name) {
    call.workspace = toOptionalTensor(value, name);
  };
  readers["global_num_experts"] = [](Call &call, py::handle value, std::string_view name) {
    call.globalExperts = castOrRefuse<std::int64_t>(value, name, "an integer");
  };
  return readers;
}

size_t placeOf(const std::map<std::string, size_t> &places, std::string_view name) {
  const auto found = places.find(std::string(name));
  if (found == places.end())
    throw Error(fmt::format("the signature of fused_experts lacks {}", name));
  return found->second;
}

/// The count only has to agree with the tensors. vLLM leaves fused shared experts out of it.
void checkExpertCount(const Call &call) {
  const std::optional<Tensor> &map = call.arguments.expertMap;
  const std::int64_t given = call.globalExperts, actual = (map ? *map : call.arguments.w1).shape[0];
  if (given != -1 && (given < 1 || given > actual))
    refuse("global_num_experts is {}, but {} has {}", given,
           map ? "expert_map" : "there is no expert_map and w1", actual);
}

std::string formatFlags() {
  std::vector<std::string_view> flags;
  for (const runtime::Format &format : runtime::quantizedFormats())
    flags.push_back(format.flag);
  return fmt::format("{}", fmt::join(flags, ", "));
}

} // namespace

CallReader::CallReader(const std::map<std::string, size_t> &places)
    : hiddenStatesPlace(placeOf(places, "hidden_states")), w1Place(placeOf(places, "w1")),
      w2Place(placeOf(places, "w2")) {
  const std::map<std::string_view, ReadArgument> readers = readersByName();
  for (const auto &[name, place] : places)
    if (!readers.contains(name))
      throw Error(fmt::format("the bindings of fused_experts cannot read {}", name));
  for (const auto &[name, reader] : readers)
    arguments.push_back({placeOf(places, name), name, reader});
  std::ranges::sort(arguments, {}, &Argument::place);
}

void CallReader::checkWeightTypes(const MoeArguments &call, const py::tuple &values) const {
  const runtime::Format &format = runtime::formatFor(call.quantization);
  if (const bool plain = call.quantization == Quantization::None; plain != (sizeOf(call.w1.dtype) > 1))
    refuse("w1 is {}, but {} is True", nameOf(call.w1.dtype),
           plain ? "none of " + formatFlags() : std::string(format.flag));
  if (call.w1.dtype == DType::U8 && format.encoding != "e2m1")
    for (const auto &[name, place] : {std::pair("w1", w1Place), {"w2", w2Place}})
      if (byteFormatOf(values[place]) == ByteFormat::E2M1Pairs)
        refuse("{} is float4_e2m1fn_x2, but {} is True", name, format.flag);
}

Call CallReader::read(const py::tuple &values) const {
  if (values.size() <= arguments.back().place)
    refuse("a call needs {} arguments, but has {}", arguments.back().place + 1, values.size());
  Call call;
  for (const Argument &argument : arguments)
    argument.read(call, PyTuple_GET_ITEM(values.ptr(), argument.place), argument.name);
  const Tensor &input = call.arguments.hiddenStates;
  if (call.out.is_none())
    call.out = resultFor(hiddenStatesIn(values), input.dtype);
  call.arguments.out = toTensor(call.out, "out");
  if (call.workspace) {
    runtime::expectBeside("workspace", *call.workspace, "hidden_states", input.device);
    runtime::expectContiguous("workspace", *call.workspace);
  }
  checkExpertCount(call);
  checkWeightTypes(call.arguments, values);
  return call;
}

} // namespace moejit::python
