#include "python/bindings/kernel.h"

#include "python/bindings/gil.h"
#include "python/bindings/torch.h"
#include "runtime/kernels/tuning.h"

#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

namespace py = pybind11;

namespace moejit::python {
namespace {

using runtime::UserKernel;
using SharedTemplate = std::shared_ptr<const compiler::Template>;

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

py::object toPython(const Constant &constant) {
  if (const auto *dtype = std::get_if<DType>(&constant))
    return toTorch(*dtype);
  return std::visit([](const auto &value) { return py::cast(value); }, constant);
}

py::dict toPython(const Parameters &parameters) {
  py::dict values;
  for (const auto &[name, value] : parameters)
    values[py::str(name)] = toPython(value);
  return values;
}

std::vector<KernelArgument> toArguments(const py::tuple &values) {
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
  return arguments;
}

int toPrograms(py::handle programs) {
  if (py::isinstance<py::tuple>(programs) || py::isinstance<py::list>(programs))
    runtime::refuse(
        "programs must be one integer, but is {}; a grid has one axis, so give the product, and split "
        "program_id() with // and %",
        std::string(py::repr(programs)));
  return castOrRefuse<int>(programs, "programs", "an integer of 32 bits");
}

std::unique_ptr<UserKernel> makeKernel(const std::function<SharedTemplate()> &read, const py::dict &values) {
  const Parameters parameters = toParameters(values);
  std::unique_ptr<UserKernel> kernel;
  withoutGil([&] { kernel = std::make_unique<UserKernel>(read(), parameters); });
  return kernel;
}

void launch(UserKernel &kernel, const py::tuple &values, py::handle programs) {
  const std::vector<KernelArgument> arguments = toArguments(values);
  const int count = toPrograms(programs);
  Stream stream = currentStream(runtime::deviceOf(arguments));
  withoutGil([&] { kernel.launch(arguments, count, stream); });
}

/// Each argument's name, and whether the kernel writes it.
std::vector<std::pair<std::string, bool>> argumentsOf(UserKernel &kernel) {
  std::vector<std::pair<std::string, bool>> arguments;
  withoutGil([&] {
    for (const auto &argument : kernel.declared(kernel.checkedTarget()).arguments)
      arguments.emplace_back(argument.name, argument.written);
  });
  return arguments;
}

py::dict tunablesOf(const UserKernel &kernel) {
  py::dict tunables;
  for (const auto &[name, choices] : kernel.tunables(kernel.checkedTarget())) {
    py::list values;
    for (const Constant &choice : choices)
      values.append(toPython(choice));
    tunables[py::str(name)] = py::tuple(values);
  }
  return tunables;
}

py::tuple tune(UserKernel &kernel, const py::tuple &values, py::handle programs, py::handle reference,
               py::handle tolerance, py::handle budget, py::handle again) {
  const std::vector<KernelArgument> arguments = toArguments(values);
  TuningOptions options{toPrograms(programs),
                        {},
                        castOrRefuse<std::optional<double>>(tolerance, "tolerance", "a number"),
                        castOrRefuse<double>(budget, "budget", "a number"),
                        castOrRefuse<bool>(again, "again", "a bool")};
  if (!reference.is_none())
    options.reference = [&] {
      const py::gil_scoped_acquire gil;
      callPython(reference, py::tuple());
    };
  TuningResult result;
  withoutGil([&] { result = runtime::tuneKernel(kernel, arguments, options); });
  py::list trials;
  for (const auto &[config, microseconds, whySkipped] : result.trials)
    trials.append(py::make_tuple(toPython(config), microseconds, whySkipped));
  return py::make_tuple(toPython(result.config), result.microseconds, result.defaultMicroseconds, trials);
}

py::dict compile(UserKernel &kernel, const std::string &architecture, const py::dict &values) {
  const Parameters config = toParameters(values);
  CompiledKernel compiled;
  withoutGil([&] { compiled = kernel.compile(compiler::targetNamed(architecture), config); });
  py::dict stages;
  for (const auto &[suffix, bytes] : compiled.stages)
    if (suffix != "cubin")
      stages[py::str(suffix)] = bytes;
  using namespace py::literals;
  return py::dict("mlir"_a = compiled.mlir, "ptx"_a = compiled.ptx, "cubin"_a = py::bytes(compiled.cubin),
                  "registers"_a = compiled.registers, "spilled_bytes"_a = compiled.spilledBytes,
                  "shared_bytes"_a = compiled.sharedBytes, "stages"_a = stages);
}

/// By module: the file, the text, the first line and the margin of each piece.
using Pieces = std::map<std::string, std::vector<std::tuple<std::string, std::string, int, int>>>;

SharedTemplate templateOf(const std::string &file, const Pieces &pieces) {
  compiler::Template::Modules modules;
  for (const auto &[name, sources] : pieces)
    for (const auto &source : sources)
      modules[name].push_back(std::make_from_tuple<compiler::Source>(source));
  return std::make_shared<const compiler::Template>(file, modules);
}

} // namespace

void bindKernels(py::module_ &module) {
  py::class_<UserKernel>(module, "Kernel")
      .def(py::init([](const std::filesystem::path &file, const py::dict &values) {
        return makeKernel([&] { return runtime::readTemplate(file); }, values);
      }))
      .def(py::init([](const std::string &file, const Pieces &pieces, const py::dict &values) {
        return makeKernel([&] { return templateOf(file, pieces); }, values);
      }))
      .def("launch", &launch)
      .def("arguments", &argumentsOf)
      .def("tunables", &tunablesOf)
      .def("tune", &tune)
      .def("compile", &compile);
  module.def("language_names", &compiler::languageNames);
}

} // namespace moejit::python
