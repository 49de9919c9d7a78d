// moejit._core: the C++ API on torch tensors. The package's Python files add signatures and documentation.

#include "moejit/moe.h"
#include "python/bindings/call.h"
#include "python/bindings/gil.h"
#include "python/bindings/kernel.h"
#include "python/bindings/layer.h"
#include "python/bindings/search.h"
#include "runtime/api/fused_experts.h"
#include "runtime/jit/code_path.h"
#include "runtime/jit/program.h"
#include "runtime/layer/layer_json.h"
#include "runtime/layer/validation.h"
#include "runtime/support/files.h"
#include "runtime/support/messages.h"
#include "runtime/support/tensors.h"
#include "runtime/tables/store.h"

#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

namespace py = pybind11;

namespace moejit::python {
namespace {

py::object runLayer(const CallReader &reader, const py::tuple &values) {
  const Call call = reader.read(values);
  const MoeArguments &arguments = call.arguments;
  const runtime::CheckedCall checked(arguments);
  Stream stream = currentStream(arguments.out.device);
  std::optional<Workspace> own;
  Tensor memory = call.workspace.value_or(Tensor());
  const std::size_t bytes =
      call.workspace ? runtime::elementCount(memory) * sizeOf(memory.dtype) : checked.workspaceBytes();
  if (!call.workspace)
    memory.data = own.emplace(reader.hiddenStatesIn(values), arguments.out.device, stream, bytes).data();
  const auto run = [&] { checked.run(memory.data, bytes, stream); };
  withoutGil(std::cref(run)); // A copy would be allocated on the heap.
  return call.out;
}

std::vector<std::string> warmUp(const CallReader &reader, const py::tuple &values, py::handle maxTokens) {
  const Call call = reader.read(values);
  const auto tokens = castOrRefuse<std::int64_t>(maxTokens, "max_tokens", "an integer");
  std::vector<std::string> sources;
  withoutGil([&] { sources = warmup(call.arguments, tokens); });
  return sources;
}

/// A slice of a larger tensor may start anywhere.
py::object aligned(py::object tensor) {
  return isTensor(tensor) && tensor.attr("data_ptr")().cast<std::uintptr_t>() % 16 != 0
             ? tensor.attr("clone")()
             : std::move(tensor);
}

void route(py::object logits, int scoring, py::handle renormalize, py::object bias, py::handle groups,
           py::handle topGroups, py::handle factor, int shared, py::handle weights, py::handle ids) {
  const Router router{toTensor(logits = aligned(logits), "gating_output"),
                      static_cast<Scoring>(scoring),
                      castOrRefuse<bool>(renormalize, "renormalize", "a bool"),
                      toOptionalTensor(bias = aligned(bias), "e_score_correction_bias"),
                      castOrRefuse<int>(groups, "num_expert_group", "an integer"),
                      castOrRefuse<int>(topGroups, "topk_group", "an integer"),
                      castOrRefuse<float>(factor, "routed_scaling_factor", "a number"),
                      shared};
  const Tensor topkWeights = toTensor(weights, "topk_weights"), topkIds = toTensor(ids, "topk_ids");
  Stream stream = currentStream(topkIds.device);
  withoutGil([&] { selectExperts(router, topkWeights, topkIds, stream); });
}

const runtime::CodePath &codePathOf(int device) {
  const runtime::CodePath *path = nullptr;
  withoutGil([&] { path = &runtime::codePathOf(device); });
  return *path;
}

/// Saves a file as jit-tune does, or raises OSError.
void replaceFile(const std::filesystem::path &path, std::string_view bytes) try {
  withoutGil([&] { runtime::replaceFile(path, bytes); });
} catch (const Error &error) {
  py::set_error(PyExc_OSError, py::bytes(error.what()).attr("decode")("utf-8", "replace"));
  throw py::error_already_set();
}

} // namespace

PYBIND11_MODULE(_core, module) {
  module.attr("version") = MOEJIT_VERSION;
  const auto &error = py::register_exception<Error>(module, "Error");
  py::register_exception<ArgumentError>(module, "ArgumentError",
                                        py::make_tuple(error, py::handle(PyExc_ValueError)));
  py::register_exception<TemplateError>(module, "TemplateError", error);

  runtime::redirectWarnings(queueWarning);
  runtime::redirectPrints(queuePrint);

  py::class_<CallReader>(module, "FusedExperts")
      .def(py::init<const std::map<std::string, size_t> &>())
      .def("run", &runLayer)
      .def("warmup", &warmUp)
      .def("layer_json", [](const CallReader &reader, const py::tuple &values) {
        return runtime::dumpJson(runtime::toJson(runtime::layerOf(reader.read(values).arguments)));
      });
  module.def("select_experts", &route);
  std::vector<int> capabilities;
  for (const compiler::Target &target : compiler::kTargets)
    if (!target.needsCheck())
      capabilities.push_back(target.capability);
  module.attr("capabilities") = capabilities;
  module.def("code_path", [](int device) { return codePathOf(device).explanation; });
  module.def("architecture", [](int device) { return codePathOf(device).gpu.target->name; });
  module.def("has_scaled_products", [](int device) { return codePathOf(device).gpu.target->blockScales; });
  module.def("share_tables", [](const std::string &device, const std::string &other) {
    auto fileFor = [](const std::string &name) {
      return runtime::TableName{.device = name, .dtype = ""}.file(runtime::Server::Vllm);
    };
    return fileFor(device) == fileFor(other);
  });
  module.def("user_table_folder", &runtime::userTableFolder);
  module.def("is_switched_on", &runtime::isSet);
  module.def("replace_file", &replaceFile);
  module.def("compile_count", &runtime::compileCount);
  bindKernels(module);
  bindLayerRules(module);
  bindSearch(module);
}

} // namespace moejit::python
