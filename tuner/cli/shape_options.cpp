#include "tuner/cli/shape_options.h"

#include "runtime/support/messages.h"
#include "tuner/cli/commands.h"
#include "tuner/session/workers.h"

#include <numeric>
#include <regex>
#include <set>

namespace moejit::tuner {
namespace {

using namespace runtime;

const std::set<std::string> kNamedFormats{"fp8_w8a8", "fp8_w8a16", "int8_w8a8", "int8_w8a16", "int4_w4a16"};

bool isPlain(const std::string &dtype) { return dtype == "bf16" || dtype == "fp16"; }

/// A shard that cuts through blocks gets smaller square ones, whose scales repeat, as in vLLM.
void refineBlocks(Shard &shard) {
  if (!shard.blockShape)
    return;
  const auto [rows, columns] = *shard.blockShape;
  if (shard.intermediate % rows == 0 && shard.intermediate % columns == 0)
    return;
  const std::int64_t size = std::gcd(std::gcd(rows, columns), std::gcd(shard.intermediate, shard.hidden));
  if (size < 32)
    refuse("a shard of {} columns cuts the {}x{} scale blocks into less than 32; use a smaller --tp-size, or "
           "--enable-expert-parallel",
           shard.intermediate, rows, columns);
  shard.blockShape = {size, size};
}

} // namespace

TableName Shard::tableName(const std::string &device) const {
  const auto [rows, columns] = blockShape.value_or(std::array<std::int64_t, 2>{});
  return {experts, intermediate, device,    kNamedFormats.contains(dtype) ? dtype : "",
          rows,    columns,      perChannel};
}

Layer Shard::layer() const {
  if (!isPlain(dtype) && dtype != "fp8_w8a8")
    refuse("moejit cannot run {} weights; --dtype bf16, fp16 or fp8_w8a8 takes the same shape in a format "
           "that it can",
           dtype);
  if (activation != "silu" && activation != "swiglu" && activation != "swish")
    refuse("moejit runs SiLU-gated experts, but this model's activation is {}; the shape flags describe such "
           "a layer",
           activation);
  if (topk > std::max(experts, globalExperts))
    refuse("--topk is {}, but there are {} experts", topk, std::max(experts, globalExperts));
  const auto [rows, columns] = blockShape.value_or(std::array<std::int64_t, 2>{});
  const Layer layer{.experts = experts,
                    .topk = topk,
                    .hidden = hidden,
                    .intermediate = intermediate,
                    .activations = halfActivations ? DType::F16 : DType::BF16,
                    .scaling = isPlain(dtype) ? Scaling::None
                               : blockShape   ? Scaling::Block
                               : perChannel   ? Scaling::Channel
                                              : Scaling::Tensor,
                    .blockRows = rows,
                    .blockColumns = columns,
                    .staticInputScale = staticScales,
                    .staticHiddenScale = staticScales,
                    .weightOnInput = weightOnInput,
                    .globalExperts = globalExperts};
  checkLayer(layer);
  return layer;
}

void ShapeOptions::addTo(CLI::App &command, int impliedRanks) {
  ranks = impliedRanks;
  CLI::App &group =
      *command.add_option_group("Layer", "A model, or its shape; a flag overrides the model's field");
  auto *config =
      group.add_option("--model", model, "A folder, a config.json, or a hub id in the Hugging Face cache");
  group.add_option("--model-prefix", prefix, "The object of the config to read, such as text_config")
      ->needs(config);
  group.add_option("--experts", experts, "Routed experts of the whole model")->check(kPositive);
  group.add_option("--topk", topk, "Experts per token")->check(kPositive);
  group.add_option("--hidden", hidden, "Hidden size")->check(kPositive);
  group.add_option("--intermediate", intermediate, "An expert's intermediate size, which --tp-size divides")
      ->check(kPositive);
  group.add_option("--tp-size,--tensor-parallel-size", ranks, "Ranks that share the layer")
      ->check(kPositive)
      ->capture_default_str();
  group.add_flag("--enable-expert-parallel", expertParallel, "The ranks divide the experts, not their width");
  group.add_option("--dtype", dtype, "The weights' format; auto is the model's, else bf16")
      ->check(CLI::IsMember({"auto", "bf16", "bfloat16", "fp16", "float16", "fp8_w8a8", "fp8_w8a16",
                             "int8_w8a8", "int8_w8a16", "int4_w4a16"}));
  auto *blocks =
      group.add_option("--block-shape", blockShape, "Rows and columns of weights per scale, such as 128,128")
          ->expected(2)
          ->delimiter(',')
          ->check(kPositive);
  auto *channels =
      group.add_flag("--per-channel,--per-channel-quant", perChannel, "A scale per row of weights")
          ->excludes(blocks);
  group.add_flag("--static-scales", staticScales, "Activations have given scales")
      ->excludes(blocks)
      ->excludes(channels);
  group.add_flag("--apply-router-weight-on-input", weightOnInput, "As in Llama-4");
  group.add_option("--device-name", deviceName, "A GPU's product name, in place of this machine's");
}

Shard ShapeOptions::shard() const {
  const fs::path config = model.empty() ? "" : locateConfig(model);
  Shard shard{model.empty() ? Model() : readModel(config, prefix)};
  for (const auto &[name, given, size] : {std::tuple("experts", experts, &shard.experts),
                                          {"topk", topk, &shard.topk},
                                          {"hidden", hidden, &shard.hidden},
                                          {"intermediate", intermediate, &shard.intermediate}}) {
    *size = given > 0 ? given : *size;
    if (*size == 0 && model.empty())
      refuse("--{} is missing; give --model, or all of --experts, --topk, --hidden and --intermediate", name);
    if (*size == 0)
      refuse("{} gives no {}: {}. {}ive it with --{}", config.string(), name, shard.gaps[name],
             size == &shard.experts ? "A dense model has nothing to tune; otherwise g" : "G", name);
  }

  const std::string asked = dtype == "bfloat16" ? "bf16" : dtype == "float16" ? "fp16" : dtype;
  const bool otherFormat = asked != "auto" && asked != shard.dtype;
  if (otherFormat || perChannel || staticScales || !blockShape.empty()) {
    shard.dtype = otherFormat ? asked : shard.dtype;
    shard.halfActivations = isPlain(shard.dtype) ? shard.dtype == "fp16" : shard.halfActivations;
    shard.perChannel = perChannel;
    shard.staticScales = staticScales;
    shard.blockShape =
        blockShape.empty() ? std::nullopt : std::optional(std::array{blockShape[0], blockShape[1]});
  }
  if (isPlain(shard.dtype) && (perChannel || staticScales || !blockShape.empty()))
    refuse("--block-shape, --per-channel and --static-scales need --dtype fp8_w8a8");
  shard.staticScales = shard.staticScales && !shard.perChannel && !shard.blockShape;
  shard.weightOnInput = weightOnInput;

  std::int64_t &divided = expertParallel ? shard.experts : shard.intermediate;
  if (divided % ranks != 0)
    refuse("--tp-size {} does not divide the {} of {}", ranks,
           expertParallel ? "expert count" : "intermediate size", divided);
  shard.globalExperts = expertParallel && ranks > 1 ? shard.experts : 0;
  divided /= ranks;
  if (!expertParallel && ranks > 1)
    refineBlocks(shard);
  return shard;
}

Gpu ShapeOptions::gpu(int ordinal) const {
  if (!deviceName.empty()) {
    if (!std::regex_search(deviceName, std::regex("H200|^NVIDIA.(H100.|H800|H20)")))
      warn(fmt::format(
          R"("{}" is not the full name of a Hopper GPU, such as "{}", so no call would find its table)",
          deviceName, gpuOf(kCpu).name));
    return gpuNamed(deviceName);
  }
  if (const auto found = probeGpu(ordinal))
    return *found;
  warn(fmt::format("there is no GPU, so this is for an {}; --device-name names another", gpuOf(kCpu).name));
  return gpuOf(kCpu);
}

void ShapeOptions::expectGpu(const Gpu &actual) const {
  auto fileFor = [](const std::string &name) {
    return TableName{.device = name, .dtype = ""}.file(Server::Vllm);
  };
  if (!deviceName.empty() && fileFor(deviceName) != fileFor(actual.name))
    refuse("--device-name is {}, but this would measure an {}", deviceName, actual.name);
}

std::optional<Gpu> probeGpu(int ordinal) {
  std::istringstream answer(inChildProcess([&] {
    return gpuCount() == 0 ? "" : fmt::format("{} {}", gpuOf(ordinal).multiprocessors, gpuOf(ordinal).name);
  }));
  int multiprocessors = 0;
  std::string name;
  if (!std::getline(answer >> multiprocessors >> std::ws, name))
    return std::nullopt;
  Gpu gpu = gpuNamed(name);
  gpu.multiprocessors = multiprocessors;
  return gpu;
}

} // namespace moejit::tuner
