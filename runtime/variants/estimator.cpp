#include "runtime/variants/estimator.h"

namespace moejit::runtime {

Problem::Problem(const Workload &workload, const CostConstants &costs)
    : layer(workload.layer), constants(layer), costs(costs), tokens(real(workload.tokens)),
      routes(workload.routes()), activeExperts(workload.activeExperts()), hidden(real(layer.hidden)),
      intermediate(real(layer.intermediate)), halves(real(layer.activation.halves)),
      weightBytes(real(layer.weightBits()) / 8), operandBytes(real(layer.operandBits()) / 8),
      multiprocessors(workload.gpu.multiprocessors), bytesPerMicrosecond(workload.gpu.bytesPerMicrosecond),
      cyclesPerMicrosecond(workload.gpu.cyclesPerMicrosecond),
      flopsPerCycle(workload.gpu.flopsPerMicrosecond / multiprocessors / cyclesPerMicrosecond) {}

KernelEstimator::Input KernelEstimator::input(std::string_view tunable) {
  const auto found = inputs.find(tunable);
  return found == inputs.end() ? Input{&unknown, Role::Minor} : found->second;
}

void KernelEstimator::set(const KernelConfig &kernel) {
  for (const auto &[tunable, choice] : kernel.tunables)
    *input(tunable).value = real(integerOf(choice));
}

std::vector<double> KernelEstimator::registerInputs() const {
  std::vector<double> values;
  for (const auto &[tunable, input] : inputs)
    if (input.role == Role::Registers)
      values.push_back(*input.value);
  return values;
}

} // namespace moejit::runtime
