#include "runtime/layer/layer_constants.h"

#include "runtime/jit/sources.h"

namespace moejit::runtime {

LayerConstants::LayerConstants(const Layer &layer) {
  const compiler::Declarations declared =
      compiler::inspect(*builtInTemplate("lib/layer"), parametersOf(layer), *layer.target);
  chunk = declared.exported<std::int64_t>("chunk");
  inputGroup = declared.exported<std::int64_t>("input_group");
  intermediateGroup = declared.exported<std::int64_t>("intermediate_group");
  longestSum = declared.exported<std::int64_t>("longest_sum");
  fewExperts = declared.exported<bool>("few_experts");
  marksNan = declared.exported<bool>("marks_nan");
  preparesInput = declared.exported<bool>("prepares_input");
  preparesIntermediate = declared.exported<bool>("prepares_intermediate");
}

} // namespace moejit::runtime
