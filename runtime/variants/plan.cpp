#include "runtime/variants/plan.h"

#include "runtime/cuda/streams.h"

#include <algorithm>
#include <cstring>

namespace moejit::runtime {

Plan::Plan(const Layer &layer, const Config &config, int device)
    : layer(layer), device(device), constants(layer) {
  if (const compiler::Declarations declared = declarationsOf(layer, config.front());
      declared.exports.contains("h_scale_columns"))
    constants.intermediateGroup = declared.exported<std::int64_t>("h_scale_columns");
  checkWorkspaceBounds(constants);
  const std::vector<Launch> launches = launchesOf(layer, config);
  if (device != kCpu) {
    std::vector<std::shared_ptr<Program>> programs(launches.size());
    std::ranges::transform(launches, programs.begin(), &Launch::program);
    compileTogether(programs);
  }
  for (const Launch &launch : launches) {
    Step &step = steps.emplace_back(Step{launch, &launch.program->on(device), {}});
    for (const auto &argument : step.runner->signature().arguments)
      step.operands.push_back(launch.operandFor(argument.name));
  }
}

void Plan::run(const MoeArguments &arguments, void *workspace, Stream stream) const {
  const Operands operands(layer, constants, arguments, workspace);
  // Nothing is launched until every launch has been checked.
  thread_local std::vector<KernelArgument> bound;
  bound.clear();
  for (const Step &step : steps) {
    for (const auto operand : step.operands)
      bound.emplace_back(operands.*operand);
    checkArguments(step.runner->signature(), std::span(bound).last(step.operands.size()), device);
  }
  // All ones is NaN in every float type, so a kernel that uses what nothing wrote shows in the result.
  if (device == kCpu)
    std::memset(workspace, 0xFF, workspaceBytes(layer, operands.tokens));

  thread_local std::vector<LaunchChain::Link> links;
  links.clear();
  Arguments rest(bound);
  for (const Step &step : steps) {
    const std::int64_t most = step.launch.persistent ? step.runner->residentPrograms() : INT32_MAX;
    links.push_back({step.runner, rest.first(step.operands.size()),
                     static_cast<int>(std::min(step.launch.items(operands.tokens), most))});
    rest = rest.subspan(step.operands.size());
  }
  const StreamScope scope(device, stream);
  chain->run(links, device, stream);
}

} // namespace moejit::runtime
