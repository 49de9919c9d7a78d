#include "python/bindings/layer.h"

#include "runtime/layer/layer_json.h"
#include "runtime/layer/operands.h"
#include "tuner/models/server_calls.h"

#include <pybind11/stl.h>

namespace py = pybind11;

namespace moejit::python {
namespace {

using namespace runtime;
using BlockShape = decltype(tuner::WeightFormat::blockShape);

void bindFormats(py::module_ &module) {
  py::class_<Format>(module, "Format")
      .def_readonly("name", &Format::name)
      .def_readonly("flag", &Format::flag)
      .def_readonly("bits", &Format::bits)
      .def_readonly("floats", &Format::floats)
      .def_readonly("fixed_group", &Format::fixedGroup)
      .def_property_readonly("is_w4a4", &Format::isW4A4)
      .def_property_readonly("is_w8a8", &Format::isW8A8);
  py::dict formats;
  for (const Format &format : quantizedFormats())
    formats[py::str(format.name)] = format;
  module.attr("formats") = formats;
}

/// For a caller that must reserve memory before it knows the format.
std::size_t mostWorkspaceBytes(std::int64_t tokens, std::int64_t experts, std::int64_t topk,
                               std::int64_t hidden, std::int64_t intermediate) {
  Layer layer{.experts = experts, .topk = topk, .hidden = hidden, .intermediate = intermediate};
  std::size_t most = 0;
  for (const Format &format : quantizedFormats()) {
    layer.quantization = format.quantization;
    most = std::max<std::size_t>(most, workspaceBytes(layer, tokens));
  }
  return most;
}

/// The intermediate size and the block shape of one tensor-parallel rank, as `jit-tune --tp-size` has them.
std::pair<std::int64_t, BlockShape> shardSizes(std::int64_t ranks, std::int64_t hidden,
                                               std::int64_t intermediate, const Format *format,
                                               BlockShape blockShape) {
  tuner::Shard shard;
  shard.hidden = hidden;
  shard.intermediate = intermediate;
  if (format)
    shard.weights.dtype = format->name;
  shard.weights.blockShape = blockShape;
  shard.divideWidth(ranks);
  return {shard.intermediate, shard.weights.blockShape};
}

} // namespace

void bindLayerRules(py::module_ &module) {
  bindFormats(module);
  py::class_<Layer>(module, "Layer")
      .def(py::init([](std::string_view json) { return layerFromJson(parseJson(json, "the layer")); }))
      .def("check", &checkLayer)
      .def_property_readonly("quantizes_activations", &Layer::quantizes);
  module.def(
      "activation_inputs",
      [](const std::string &activation, std::optional<double> alpha, std::optional<double> beta,
         std::optional<double> limit) { return activationOf(activation, alpha, beta, limit).halves; },
      py::arg("activation"), py::arg("gemm1_alpha") = py::none(), py::arg("gemm1_beta") = py::none(),
      py::arg("gemm1_clamp_limit") = py::none());
  module.def("interleaves_gate_and_up", [](std::string name) {
    Activation activation;
    activation.name = std::move(name);
    return activation.interleaved();
  });
  module.def("workspace_bytes", &mostWorkspaceBytes);
  module.def("shard_sizes", &shardSizes);
  module.def("vllm_dispatches_fp8", &tuner::vllmDispatchesFp8);
  module.attr("vllm_all_to_all_backends") = tuner::allToAllBackends(Server::Vllm);
}

} // namespace moejit::python
