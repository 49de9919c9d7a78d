#include "tuner/cli/shape_options.h"

#include "runtime/support/messages.h"
#include "tuner/cli/commands.h"
#include "tuner/session/workers.h"

namespace moejit::tuner {
namespace {

using namespace runtime;

constexpr size_t kLongestName = 128;

std::string fileFor(const std::string &device) {
  return TableName{.device = device, .dtype = ""}.file(Server::Vllm);
}

} // namespace

void ShapeOptions::addTo(CLI::App &command, int impliedRanks) {
  ranks = impliedRanks;
  CLI::App &group =
      *command.add_option_group("Layer", "A model, or its shape; a flag overrides the model's field");
  auto *config =
      group.add_option("--model", model, "A folder, a config.json, or a hub id in the Hugging Face cache");
  group.add_option("--model-prefix", prefix, "The object of the config to read, such as text_config")
      ->needs(config);
  group.add_option("--experts", given.experts, "Routed experts of the whole model")->check(kPositive);
  group.add_option("--topk", given.topk, "Experts per token")->check(kPositive);
  group.add_option("--hidden", given.hidden, "Hidden size")->check(kPositive);
  group
      .add_option("--intermediate", given.intermediate,
                  "An expert's intermediate size, which --tp-size divides")
      ->check(kPositive);
  group.add_option("--tp-size,--tensor-parallel-size", ranks, "Ranks that share the layer")
      ->check(kPositive)
      ->capture_default_str();
  group.add_flag("--enable-expert-parallel", expertParallel, "The ranks divide the experts, not their width");
  group
      .add_option("--shared-experts", given.sharedExperts,
                  "Shared experts that are appended to the routed ones")
      ->check(kPositive)
      ->excludes("--enable-expert-parallel");
  group.add_option("--activation", given.activation = "", "One of vLLM's names, or a `def activation`");
  group.add_option("--gemm1-alpha", given.alpha, "Of swigluoai");
  group.add_option("--gemm1-beta", given.beta, "Of swigluoai");
  group.add_option("--gemm1-clamp-limit", given.limit, "Of a clamped activation");
  group.add_flag("--bias", given.biases, "Both products have biases");
  group.add_flag("--apply-router-weight-on-input", given.weightOnInput, "As in Llama-4");
  group.add_flag("--weighted-input", given.weightedInput, "Calls have no topk_weights")
      ->excludes("--apply-router-weight-on-input");
  group.add_flag("--batch-invariant", given.batchInvariant, "One config serves all token counts");
  group.add_option("--device-name", deviceName, "A GPU's product name, in place of this machine's");
  group.add_option("--arch", architecture,
                   "A GPU's architecture, such as sm_100, in place of this machine's");
  addFormatOptions(command);
}

void ShapeOptions::addFormatOptions(CLI::App &command) {
  CLI::App &group = *command.add_option_group(
      "Format", "Another --dtype, or any of the next four, replaces the model's whole format");
  group.add_option("--dtype", dtype, "The weights' format; auto is the model's, else bf16")
      ->check(CLI::IsMember({"auto", "bf16", "bfloat16", "fp16", "float16", "fp8_w8a8", "fp8_w8a16",
                             "int8_w8a8", "int8_w8a16", "int4_w4a16", "mxfp4_w4a16"}));
  const std::array scalings{
      group.add_option("--block-shape", blockShape, "Rows and columns of weights per scale, such as 128,128")
          ->expected(2)
          ->delimiter(',')
          ->check(kPositive),
      group
          .add_option("--group-size", given.groupSize,
                      "Columns of a row per scale; 128 for int4_w4a16 unless given")
          ->check(kPositive),
      group.add_flag("--per-channel,--per-channel-quant", given.perChannel, "A scale per row of weights"),
      group.add_flag("--static-scales", given.staticScales, "Activations have given scales")};
  for (size_t i = 0; i < scalings.size(); ++i)
    for (size_t earlier = 0; earlier < i; ++earlier)
      scalings.at(i)->excludes(scalings.at(earlier));
  group.add_flag("--zero-points", given.zeroPoints, "Integer weights have zero points")
      ->excludes(scalings[0]);
  group.add_flag_function(
      "--power-of-two-scales,!--no-power-of-two-scales",
      [this](std::int64_t count) { powerOfTwo = count > 0; },
      "Whether activations' scales are rounded up to powers of two");
  group.add_flag("--fp16-activations", given.halfActivations, "Quantised weights meet fp16, not bf16");
  group.add_flag("--quantized-input", given.quantizedInput, "The input arrives in 8 bits, with its scales");
}

void ShapeOptions::overrideFormat(Shard &shard) const {
  const std::string asked = dtype == "bfloat16" ? "bf16" : dtype == "float16" ? "fp16" : dtype;
  const bool otherFormat = asked != "auto" && asked != shard.dtype;
  const bool scaled = given.perChannel || given.staticScales || given.groupSize > 0 || !blockShape.empty();
  if (otherFormat || scaled) {
    shard.dtype = otherFormat ? asked : shard.dtype;
    shard.halfActivations = shard.isPlain() ? shard.dtype == "fp16" : shard.halfActivations;
    shard.perChannel = given.perChannel;
    shard.staticScales = given.staticScales;
    shard.groupSize = !scaled && shard.dtype == "int4_w4a16" ? 128 : given.groupSize;
    shard.blockShape =
        blockShape.empty() ? std::nullopt : std::optional(std::array{blockShape[0], blockShape[1]});
    shard.zeroPoints = shard.powerOfTwoScales = false;
  }
  if (scaled && shard.dtype == "mxfp4_w4a16")
    refuse("mxfp4_w4a16 always has groups of 32, so it takes no flag for its scales");
  if (scaled && shard.isPlain())
    refuse("--block-shape, --group-size, --per-channel and --static-scales need a --dtype such as fp8_w8a8");
  if (given.staticScales && !shard.dtype.ends_with("w8a8"))
    refuse("--static-scales needs --dtype fp8_w8a8 or int8_w8a8");
  shard.staticScales = shard.staticScales && !shard.perChannel && !shard.blockShape && shard.groupSize == 0;
  shard.zeroPoints |= given.zeroPoints;
  shard.quantizedInput = given.quantizedInput;
  if (given.halfActivations && shard.isPlain())
    refuse("--fp16-activations needs quantised weights; for others use --dtype fp16");
  shard.halfActivations |= given.halfActivations;
}

Shard ShapeOptions::shard() const {
  const fs::path config = model.empty() ? "" : locateConfig(model);
  Shard shard{model.empty() ? Model() : readModel(config, prefix)};
  for (const auto &[name, flag, size] : {std::tuple("experts", given.experts, &shard.experts),
                                         {"topk", given.topk, &shard.topk},
                                         {"hidden", given.hidden, &shard.hidden},
                                         {"intermediate", given.intermediate, &shard.intermediate}}) {
    *size = flag > 0 ? flag : *size;
    if (*size == 0 && model.empty())
      refuse("--{} is missing; give --model, or all of --experts, --topk, --hidden and --intermediate", name);
    if (*size == 0)
      refuse("{} gives no {}: {}. {}ive it with --{}", config.string(), name, shard.gaps[name],
             size == &shard.experts ? "A dense model has nothing to tune; otherwise g" : "G", name);
  }

  if (!given.activation.empty()) {
    shard.activation = given.activation;
    shard.alpha = shard.beta = shard.limit = std::nullopt;
  }
  for (const auto member : {&Model::alpha, &Model::beta, &Model::limit})
    shard.*member = given.*member ? given.*member : shard.*member;
  shard.biases |= given.biases;
  shard.weightOnInput |= given.weightOnInput;
  shard.weightedInput = given.weightedInput;
  shard.batchInvariant = given.batchInvariant;
  shard.sharedExperts = given.sharedExperts;
  shard.experts += given.sharedExperts;
  shard.topk += given.sharedExperts;
  overrideFormat(shard);
  shard.divide(ranks, expertParallel);
  shard.powerOfTwoScales = powerOfTwo.value_or(shard.powerOfTwoScales && shard.format().quantizes());
  return shard;
}

Gpu ShapeOptions::gpu(int ordinal) const {
  const compiler::Target &target =
      architecture.empty() ? compiler::kHopper : compiler::targetNamed(architecture);
  auto isAsked = [&](const Gpu &gpu) { return architecture.empty() || gpu.target->name == target.name; };
  if (!deviceName.empty()) {
    if (deviceName.size() > kLongestName || deviceName.find(',') != std::string::npos)
      refuse("--device-name goes into a file's name, so it has at most {} bytes and no comma", kLongestName);
    // "NVIDIA H100" would name a table that no such card looks for, and an A10G has more SMs than an A10.
    if (const Gpu like = gpuResembling(deviceName, target); fileFor(like.name) != fileFor(deviceName))
      warn(
          fmt::format(R"("{}" is not the full name of a known GPU, so it passes for an "{}": {} with {} SMs)",
                      deviceName, like.name, like.target->name, like.multiprocessors));
    const Gpu named = withForcedPath(gpuNamed(deviceName, target));
    if (!isAsked(named))
      refuse("--arch is {}, but {} is {}", architecture, deviceName, named.target->name);
    return named;
  }
  try {
    if (const auto found = probeGpu(ordinal); found && isAsked(*found))
      return *found;
  } catch (const Error &error) {
    if (architecture.empty())
      throw;
    warn(fmt::format("{}, so this is for an {}", error.what(), typicalGpu(target).name));
  }
  if (!architecture.empty())
    return typicalGpu(target);
  warn(fmt::format("there is no GPU, so this is for an {}; --device-name names another", gpuOf(kCpu).name));
  return gpuOf(kCpu);
}

void ShapeOptions::expectGpu(const Gpu &actual) const {
  if (!deviceName.empty() && fileFor(deviceName) != fileFor(actual.name))
    refuse("--device-name is {}, but this would measure an {}", deviceName, actual.name);
  if (!architecture.empty() && compiler::targetNamed(architecture).name != actual.target->name)
    refuse("--arch is {}, but this would measure {}; MOEJIT_ARCH forces another code path", architecture,
           actual.target->name);
}

} // namespace moejit::tuner
