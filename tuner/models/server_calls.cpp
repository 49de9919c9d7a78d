#include "tuner/models/server_calls.h"

#include "runtime/support/messages.h"

#include <fmt/ranges.h>

namespace moejit::tuner {

using namespace runtime;

namespace {

constexpr std::string_view kAllGather = "allgather_reducescatter", kOneSided = "flashinfer_nvlink_one_sided";
/// The only group whose scales DeepEP and FlashInfer carry.
constexpr std::int64_t kDispatchedGroup = 128;

} // namespace

std::vector<std::string> allToAllBackends(Server server) {
  if (server == Server::Sglang)
    return {"deepep", std::string(kOneSided)};
  return {std::string(kAllGather), "deepep_high_throughput", "deepep_v2", std::string(kOneSided)};
}

bool vllmDispatchesFp8(std::string_view backend, std::int64_t group, bool hasScalePerRank) {
  // Such a scale does not travel with the tokens.
  return !hasScalePerRank && (backend == kAllGather || group == kDispatchedGroup);
}

void adaptToServer(Shard &shard, Server server, const std::string &backend, const Gpu &gpu) {
  if (const std::vector<std::string> known = allToAllBackends(server);
      !backend.empty() && std::ranges::count(known, backend) == 0)
    refuse("for this server, --all2all-backend must be one of {}, but is {}", fmt::join(known, ", "),
           backend);
  const WeightFormat &weights = shard.weights;
  const Layer layer = shard.uncheckedLayer();
  const bool sendsFp8 = !backend.empty() && layer.quantization == Quantization::Fp8W8A8 &&
                        layer.quantizes() && !weights.e8m0Scales;
  shard.wideIds |= backend.starts_with("deepep") && server == Server::Vllm;
  if (server == Server::Sglang) {
    // On Blackwell its scales would arrive packed as exponents.
    shard.quantizedInput |= sendsFp8 && backend == "deepep" && layer.blockColumns == kDispatchedGroup &&
                            gpu.target->capability == compiler::kHopper.capability;
    return;
  }
  // vLLM multiplies the tokens by the router weight itself, except where their static scale forbids that.
  if (shard.weightOnInput && !(layer.quantization == Quantization::Int8W8A8 && weights.staticScales))
    shard.weightedInput = true;
  // A static scale is the largest of the rank's own experts.
  const bool hasScalePerRank =
      weights.staticScales ? shard.globalExperts > shard.experts : layer.scaling == Scaling::Tensor;
  shard.quantizedInput |= sendsFp8 && vllmDispatchesFp8(backend, layer.blockColumns, hasScalePerRank);
}

} // namespace moejit::tuner
