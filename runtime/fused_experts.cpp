#include "moejit/moe.h"

#include "runtime/cuda/gpu.h"
#include "runtime/moe/plan.h"
#include "runtime/moe/validation.h"
#include "runtime/support/messages.h"
#include "runtime/tables/selector.h"

namespace moejit {
namespace {

using namespace runtime;

/// The plans of one layer on one device.
class Plans {
public:
  Plans(const Layer &layer, int device) : layer(layer), device(device), selector(layer, gpuOf(device)) {}

  const Plan &forTokens(std::int64_t tokens) {
    const Selector::Point point = selector.pointFor(tokens);
    const std::scoped_lock lock(mutex);
    const auto found = plans.find(point);
    return found != plans.end()
               ? found->second
               : plans.try_emplace(point, layer, selector.choose(point).config, device).first->second;
  }

private:
  Layer layer;
  int device;
  Selector selector;
  std::mutex mutex;
  std::map<Selector::Point, Plan> plans;
};

Plans &plansOf(const Layer &layer, int device) {
  static std::mutex mutex;
  // Never destroyed: a CUDA graph may run a kernel for as long as the process lives.
  static auto &layers = *new std::map<std::pair<Layer, int>, Plans>;
  const std::scoped_lock lock(mutex);
  return layers.try_emplace({layer, device}, layer, device).first->second;
}

} // namespace

std::size_t workspaceBytes(const MoeArguments &arguments) {
  const Layer layer = layerOf(arguments);
  return runtime::workspaceBytes(layer, arguments.hiddenStates.shape[0]);
}

void fusedExperts(const MoeArguments &arguments, void *workspace, std::size_t bytes, Stream stream) {
  const Layer layer = layerOf(arguments);
  const std::int64_t tokens = arguments.hiddenStates.shape[0];
  const int device = arguments.hiddenStates.device;
  if (tokens == 0)
    return;
  const std::size_t needed = runtime::workspaceBytes(layer, tokens);
  if (!workspace || bytes < needed)
    refuse("workspace must have {} bytes, but has {}", needed, workspace ? bytes : 0);
  checkAliasing(arguments, Tensor(workspace, DType::I8, {static_cast<std::int64_t>(needed)}, device));
  plansOf(layer, device).forTokens(tokens).run(arguments, workspace, stream);
}

} // namespace moejit
