#include "tests/simulator/simulator.h"

#include "runtime/jit/program.h"
#include "runtime/support/tensors.h"
#include "tests/simulator/chain.h"
#include "tests/simulator/machine.h"

#include <atomic>

namespace moejit::simulator {
namespace {

std::atomic<std::uint64_t> scopeSeed = 0;

using compiler::Signature;

void addArgument(Launch &launch, const Signature::Argument &declared, const Tensor &tensor) {
  launch.global.add(declared, tensor);
  launch.parameters.emplace_back(reinterpret_cast<Word>(tensor.data));
  for (int axis = 0; axis < tensor.rank; ++axis)
    if (declared.shape[axis] == Signature::kRunTimeExtent)
      launch.parameters.emplace_back(static_cast<std::uint32_t>(tensor.shape[axis]));
  for (int axis = 0; axis + 1 < tensor.rank; ++axis)
    launch.parameters.emplace_back(static_cast<std::uint32_t>(runtime::strideBytes(tensor, axis)));
}

template <typename Scalar>
void addArgument(Launch &launch, const Signature::Argument & /*declared*/, Scalar value) {
  launch.parameters.emplace_back(std::bit_cast<std::uint32_t>(value));
}

void pack(Launch &launch, runtime::Arguments arguments) {
  for (const Signature::TensorMap &map : launch.signature.tensorMaps)
    launch.parameters.emplace_back(TensorMap::encode(map, std::get<Tensor>(arguments[map.argument])));
  for (size_t i = 0; i < arguments.size(); ++i)
    std::visit([&](const auto &value) { addArgument(launch, launch.signature.arguments[i], value); },
               arguments[i]);
  auto bytesOf = [](const Launch::Parameter &parameter) {
    return std::visit([](const auto &value) { return sizeof value; }, parameter);
  };
  if (!std::ranges::equal(launch.parameters, launch.code.parameterBytes, {}, bytesOf))
    fail("the PTX has other parameters than the signature");
}

template <typename Function>
auto inKernel(const std::string &name, Function function) {
  try {
    return function();
  } catch (const Error &error) {
    fail("simulating {}: {}", name, error.what());
  }
}

class Simulated final : public runtime::Runner {
public:
  Simulated(std::string_view ptx, Signature signature, TensorFences fences)
      : declared(std::move(signature)), code(inKernel(declared.name, [&] { return parse(ptx); })),
        fences(fences) {}

  const Signature &signature() const override { return declared; }
  int residentPrograms() const override { return runtime::kInterpretedPrograms; }

  void run(runtime::Arguments arguments, int programs, Stream /*stream*/) const override {
    inKernel(declared.name, [&] {
      Launch launch{code, declared, programs, fences == TensorFences::Checked};
      pack(launch, arguments);
      Chain *chain = Chain::current();
      if (chain)
        chain->start(declared);
      execute(launch, scopeSeed + std::stoull(runtime::environment("MOEJIT_SIMULATOR_SEED").value_or("0")));
      if (chain)
        chain->finish(declared, arguments);
    });
  }

private:
  Signature declared;
  Code code;
  TensorFences fences;
};

std::unique_ptr<runtime::Runner> compileAndLoad(runtime::Program &program) {
  std::string ptx;
  runtime::Binary binary = program.compile([&](std::string_view suffix, std::string_view text) {
    if (suffix == "ptx")
      ptx = text;
  });
  return load(ptx, std::move(binary.signature));
}

} // namespace

std::unique_ptr<runtime::Runner> load(std::string_view ptx, Signature signature, TensorFences fences) {
  return std::make_unique<Simulated>(ptx, std::move(signature), fences);
}

Scope::Scope(std::uint64_t seed) {
  scopeSeed = seed;
  moejit_simulate(true);
}

Scope::~Scope() {
  scopeSeed = 0;
  moejit_simulate(false);
}

} // namespace moejit::simulator

void moejit_simulate(bool enabled) {
  moejit::runtime::replaceInterpreter(enabled ? moejit::simulator::compileAndLoad : nullptr);
}
