// moejit._core: the C++ API on torch tensors. The package's Python files add signatures and documentation.

#include "moejit/kernel.h"
#include "moejit/moe.h"
#include "python/torch.h"
#include "runtime/kernels/program.h"
#include "runtime/support/messages.h"
#include "runtime/support/tensors.h"

#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

namespace py = pybind11;

namespace moejit::python {
namespace {

using runtime::refuse;

std::optional<Tensor> toOptionalTensor(py::handle object, std::string_view name) {
  return object.is_none() ? std::nullopt : std::optional(toTensor(object, name));
}

template <typename Value>
Value castOrRefuse(py::handle object, std::string_view name, std::string_view kind) try {
  return object.cast<Value>();
} catch (const py::cast_error &) {
  refuse("{} must be {}, but is {}", name, kind, std::string(py::repr(object)));
}

/// Routers give slices of larger tensors, and weights in the activations' type. `object` keeps any copy
/// alive.
Tensor toRouting(py::object &object, std::string_view name) {
  const Tensor given = toTensor(object, name);
  if (given.dtype == DType::BF16 || given.dtype == DType::F16)
    object = object.attr("float")();
  else if (runtime::isContiguous(given))
    return given;
  return toTensor(object = object.attr("contiguous")(), name);
}

/// The C++ API reads these two from the tensors, so here they only have to agree with them.
void checkImplied(const MoeArguments &arguments, bool fp8, std::int64_t experts) {
  if (fp8 != (arguments.w1.dtype == DType::E4M3))
    refuse("use_fp8_w8a8 is {}, but w1 is {}", fp8 ? "True" : "False", nameOf(arguments.w1.dtype));
  if (const std::int64_t actual = arguments.expertMap.value_or(arguments.w1).shape[0];
      experts != -1 && experts != actual)
    refuse("global_num_experts is {}, but {} has {}", experts,
           arguments.expertMap ? "expert_map" : "there is no expert_map and w1", actual);
}

py::object runLayer(py::handle hiddenStates, py::handle w1, py::handle w2, py::object topkWeights,
                    py::object topkIds, py::object out, py::handle activation, py::handle weightOnInput,
                    py::handle globalExperts, py::handle expertMap, py::handle fp8, py::handle perChannel,
                    py::handle w1Scale, py::handle w2Scale, py::handle a1Scale, py::handle a2Scale,
                    py::handle blockShape) {
  const MoeArguments arguments{
      .hiddenStates = toTensor(hiddenStates, "hidden_states"),
      .w1 = toTensor(w1, "w1"),
      .w2 = toTensor(w2, "w2"),
      .topkWeights = toRouting(topkWeights, "topk_weights"),
      .topkIds = toRouting(topkIds, "topk_ids"),
      .out = toTensor(out.is_none() ? out = emptyLike(hiddenStates) : out, "out"),
      .activation = castOrRefuse<std::string>(activation, "activation", "a string"),
      .applyRouterWeightOnInput = castOrRefuse<bool>(weightOnInput, "apply_router_weight_on_input", "a bool"),
      .expertMap = toOptionalTensor(expertMap, "expert_map"),
      .w1Scale = toOptionalTensor(w1Scale, "w1_scale"),
      .w2Scale = toOptionalTensor(w2Scale, "w2_scale"),
      .a1Scale = toOptionalTensor(a1Scale, "a1_scale"),
      .a2Scale = toOptionalTensor(a2Scale, "a2_scale"),
      .perChannelQuant = castOrRefuse<bool>(perChannel, "per_channel_quant", "a bool"),
      .blockShape =
          castOrRefuse<decltype(MoeArguments::blockShape)>(blockShape, "block_shape", "two integers")};
  checkImplied(arguments, castOrRefuse<bool>(fp8, "use_fp8_w8a8", "a bool"),
               castOrRefuse<std::int64_t>(globalExperts, "global_num_experts", "an integer"));

  const std::size_t bytes = workspaceBytes(arguments);
  Stream stream = currentStream(arguments.out.device);
  const Workspace workspace(hiddenStates, arguments.out.device, stream, bytes);
  void *memory = workspace.data();
  {
    const py::gil_scoped_release released;
    fusedExperts(arguments, memory, bytes, stream);
  }
  return out;
}

Parameters toParameters(const py::dict &values) {
  Parameters parameters;
  for (const auto &[key, value] : values) {
    const auto name = key.cast<std::string>();
    const std::optional<DType> dtype = toDType(value);
    if (dtype)
      parameters[name] = *dtype;
    else if (py::isinstance<py::bool_>(value))
      parameters[name] = value.cast<bool>();
    else if (py::isinstance<py::float_>(value))
      parameters[name] = value.cast<double>();
    else if (py::isinstance<py::str>(value))
      parameters[name] = value.cast<std::string>();
    else
      parameters[name] =
          castOrRefuse<std::int64_t>(value, name, "a bool, a number, a string or a torch dtype");
  }
  return parameters;
}

void launch(const Kernel &kernel, const py::tuple &values, int programs) {
  std::vector<KernelArgument> arguments;
  for (const py::handle value : values) {
    const std::string name = fmt::format("argument {}", arguments.size() + 1);
    if (isTensor(value))
      arguments.emplace_back(toTensor(value, name));
    else if (py::isinstance<py::float_>(value))
      arguments.emplace_back(value.cast<float>());
    else
      arguments.emplace_back(
          castOrRefuse<std::int32_t>(value, name, "a tensor, a float or a 32-bit integer"));
  }
  const auto tensor = std::ranges::find_if(
      arguments, [](const auto &value) { return std::holds_alternative<Tensor>(value); });
  Stream stream = currentStream(tensor == arguments.end() ? kCpu : std::get<Tensor>(*tensor).device);
  const py::gil_scoped_release released;
  kernel.launch(arguments, programs, stream);
}

} // namespace

PYBIND11_MODULE(_core, module) {
  module.attr("version") = MOEJIT_VERSION;
  const auto &error = py::register_exception<Error>(module, "Error");
  py::register_exception<ArgumentError>(module, "ArgumentError",
                                        py::make_tuple(error, py::handle(PyExc_ValueError)));
  py::register_exception<TemplateError>(module, "TemplateError", error);

  module.def("fused_experts", &runLayer);
  py::class_<Kernel>(module, "Kernel")
      .def(py::init([](const std::filesystem::path &file, const py::dict &values) {
        return Kernel(file, toParameters(values));
      }))
      .def("launch", &launch);
  module.def("compile_count", &runtime::compileCount);
}

} // namespace moejit::python
