#include "runtime/api/fused_experts.h"

#include "runtime/cuda/gpu.h"
#include "runtime/jit/code_path.h"
#include "runtime/layer/validation.h"
#include "runtime/selection/selector.h"
#include "runtime/support/fork_guard.h"
#include "runtime/support/messages.h"
#include "runtime/support/parallel.h"
#include "runtime/variants/plan.h"

#include <set>

namespace moejit {
namespace {

using namespace runtime;

Layer compiledFor(Layer layer, const Gpu &gpu) {
  layer.target = gpu.target;
  return layer;
}

/// The plans of one layer on one device.
class Plans {
public:
  Plans(const Layer &layer, int device)
      : layer(compiledFor(layer, gpuOf(device))), device(device), selector(this->layer, gpuOf(device)) {}

  const Plan &forTokens(std::int64_t tokens) { return at(selector.pointFor(tokens)); }

  std::vector<std::string> warmUp(std::int64_t maxTokens) {
    const std::vector<Selector::Point> points = selector.points(maxTokens);
    ParallelJobs(points.size(), coreCount(), [&](size_t i) {
      const CompileScope early;
      at(points[i]);
    }).awaitAll();
    std::set<std::string> sources;
    for (const Selector::Point point : points)
      sources.insert(selector.sourceOf(point));
    return {sources.begin(), sources.end()};
  }

private:
  /// The lock is not held while a plan compiles, so that calls whose plans are ready go on.
  const Plan &at(Selector::Point point) {
    std::unique_lock lock(mutex);
    if (const auto found = plans.find(point); found != plans.end())
      return found->second;
    lock.unlock();
    Plan plan(layer, selector.choose(point).config, device);
    lock.lock();
    return plans.try_emplace(point, std::move(plan)).first->second;
  }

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

/// Null for a call without tokens.
const Plan *planFor(const Layer &layer, const MoeArguments &arguments, void *workspace, std::size_t bytes) {
  const std::int64_t tokens = arguments.hiddenStates.shape[0];
  const int device = arguments.hiddenStates.device;
  if (tokens == 0)
    return nullptr;
  const std::size_t needed = runtime::workspaceBytes(layer, tokens);
  if (!workspace || bytes < needed)
    refuse("workspace must have {} bytes, but has {}", needed, workspace ? bytes : 0);
  checkAliasing(arguments, Tensor(workspace, DType::I8, {static_cast<std::int64_t>(needed)}, device));
  return &plansOf(layer, device).forTokens(tokens);
}

} // namespace

CheckedCall::CheckedCall(const MoeArguments &arguments) : arguments(arguments) {
  const ForkGuard forkGuard;
  layer = layerOf(arguments);
}

std::size_t CheckedCall::workspaceBytes() const {
  return runtime::workspaceBytes(layer, arguments.hiddenStates.shape[0]);
}

void CheckedCall::run(void *workspace, std::size_t bytes, Stream stream) const {
  const ForkGuard forkGuard;
  if (const Plan *plan = planFor(layer, arguments, workspace, bytes))
    plan->run(arguments, workspace, stream);
}

std::size_t workspaceBytes(const MoeArguments &arguments) { return CheckedCall(arguments).workspaceBytes(); }

void fusedExperts(const MoeArguments &arguments, void *workspace, std::size_t bytes, Stream stream) {
  CheckedCall(arguments).run(workspace, bytes, stream);
}

void fusedMoe(const MoeArguments &arguments, const Router &router, void *workspace, std::size_t bytes,
              Stream stream) {
  const ForkGuard forkGuard;
  const Plan *plan = planFor(layerOf(arguments), arguments, workspace, bytes);
  if (!arguments.topkWeights)
    refuse("topk_weights is missing: the router's weights go there");
  const std::int64_t experts = arguments.expertMap.value_or(arguments.w1).shape[0];
  if (router.gatingOutput.shape[1] + router.sharedExperts != experts)
    refuse("gating_output must have {} experts, but has {}", experts - router.sharedExperts,
           router.gatingOutput.shape[1]);
  selectExperts(router, *arguments.topkWeights, arguments.topkIds, stream);
  if (plan)
    plan->run(arguments, workspace, stream);
}

std::vector<std::string> warmup(const MoeArguments &arguments, std::int64_t maxTokens) {
  const ForkGuard forkGuard;
  if (maxTokens < 1)
    refuse("max_tokens must be positive, but is {}", maxTokens);
  return plansOf(layerOf(arguments), arguments.hiddenStates.device).warmUp(maxTokens);
}

} // namespace moejit
