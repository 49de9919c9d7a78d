#include "tuner/cli/shape_options.h"

#include "runtime/jit/code_path.h"
#include "runtime/support/messages.h"
#include "tuner/cli/commands.h"
#include "tuner/models/server_calls.h"
#include "tuner/session/workers.h"

namespace moejit::tuner {
namespace {

using namespace runtime;

constexpr size_t kLongestName = 128;
constexpr const char *kScaleFlags =
    ", with --block-shape, --group-size, --per-channel or --static-scales if they apply";

std::string fileFor(const std::string &device) {
  return TableName{.device = device, .dtype = ""}.file(Server::Vllm);
}

std::vector<std::string> dtypeChoices() {
  std::vector<std::string> names{"auto", "bf16", "bfloat16", "fp16", "float16"};
  for (const Format &format : quantizedFormats())
    names.emplace_back(format.name);
  return names;
}

std::string groupSizeHelp() {
  std::string help = "Columns of a row per scale";
  for (const Format &format : quantizedFormats())
    if (format.usualGroup > 0)
      help += fmt::format("; {} for {} unless given", format.usualGroup, format.name);
  return help;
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
  auto *byExperts = group.add_flag("--enable-expert-parallel", expertParallel,
                                   "The ranks divide the experts, not their width");
  group
      .add_option("--ep-rank", chosenRank,
                  "Whose layer is meant, if the ranks do not divide the experts evenly")
      ->check(CLI::Range(0, 1 << 24))
      ->needs(byExperts);
  group
      .add_option("--shared-experts", given.sharedExperts,
                  "Shared experts that are appended to the routed ones")
      ->check(kPositive)
      ->excludes("--enable-expert-parallel");
  group.add_option("--activation", given.gate.activation = "", "One of vLLM's names, or a `def activation`");
  group.add_option("--gemm1-alpha", given.gate.alpha, "Of swigluoai, or situ's cap on the gate half");
  group.add_option("--gemm1-beta", given.gate.beta, "Of swigluoai, or situ's cap on the up half");
  group.add_option("--gemm1-clamp-limit", given.gate.limit, "Of a clamped activation");
  group.add_flag("--bias", given.biases, "Both products have biases");
  group.add_flag("--apply-router-weight-on-input", given.weightOnInput, "As in Llama-4");
  group.add_flag("--weighted-input", given.weightedInput, "Calls have no topk_weights")
      ->excludes("--apply-router-weight-on-input");
  group.add_flag("--batch-invariant", given.batchInvariant, "One config serves all token counts");
  auto *server = group.add_option("--server", serverName, "The layer as this server's plug-in calls it")
                     ->check(CLI::IsMember({"vllm", "sglang"}));
  group
      .add_option("--all2all-backend", allToAll,
                  "With which that server sends tokens between ranks, if it does")
      ->needs(server);
  group.add_option("--device-name", deviceName, "A GPU's product name, in place of this machine's");
  group.add_option("--arch", architecture,
                   "A GPU's architecture, such as sm_100, in place of this machine's");
  addFormatOptions(command);
}

void ShapeOptions::addFormatOptions(CLI::App &command) {
  CLI::App &group = *command.add_option_group(
      "Format", "Another --dtype, or any of the next four, replaces the model's whole format");
  group.add_option("--dtype", dtype, "The weights' format; auto is the model's, else bf16")
      ->check(CLI::IsMember(dtypeChoices()));
  const std::array scalings{
      group.add_option("--block-shape", blockShape, "Rows and columns of weights per scale, such as 128,128")
          ->expected(2)
          ->delimiter(',')
          ->check(kPositive),
      group.add_option("--group-size", given.weights.groupSize, groupSizeHelp())->check(kPositive),
      group.add_flag("--per-channel,--per-channel-quant", given.weights.perChannel,
                     "A scale per row of weights")};
  group.add_flag("--static-scales", given.weights.staticScales, "Activations have given scales")
      ->excludes(scalings[0]);
  for (size_t i = 0; i < scalings.size(); ++i)
    for (size_t earlier = 0; earlier < i; ++earlier)
      scalings.at(i)->excludes(scalings.at(earlier));
  group.add_flag("--zero-points", given.weights.zeroPoints, "Integer weights have zero points")
      ->excludes(scalings[0]);
  group.add_flag("--e8m0-scales", given.weights.e8m0Scales, "The blocks' scales are exponents, as in MXFP8")
      ->needs(scalings[0]);
  group.add_flag_function(
      "--power-of-two-scales,!--no-power-of-two-scales",
      [this](std::int64_t count) { powerOfTwo = count > 0; },
      "Whether activations' scales are rounded up to powers of two");
  group.add_flag("--fp16-activations", given.halfActivations, "Quantised weights meet fp16, not bf16");
  group.add_flag("--quantized-input", given.quantizedInput, "The input arrives in 8 bits, with its scales");
}

void ShapeOptions::reportDoubts(const Doubts &doubts, const std::string &file) const {
  const std::map<std::string, bool> isGiven{{"--experts", given.experts > 0},
                                            {"--topk", given.topk > 0},
                                            {"--hidden", given.hidden > 0},
                                            {"--intermediate", given.intermediate > 0},
                                            {"--activation", !given.gate.activation.empty()},
                                            {"--dtype", dtype != "auto"},
                                            {"", false}};
  // The experts come first, since a dense model lacks much else.
  for (const char *flag : {"--experts", "--topk", "--hidden", "--intermediate", "--activation", "--dtype"})
    if (doubts.gaps.contains(flag) && !isGiven.at(flag))
      refuse("{0} does not settle {1}: {2}. Give {1}{3}", file, flag, doubts.gaps.at(flag),
             std::string_view(flag) == "--dtype" ? kScaleFlags : "");
  for (const auto &[flag, caveat] : doubts.caveats)
    if (!isGiven.at(flag))
      warn(fmt::format("{}: {}{}", file, caveat, flag.empty() ? "" : fmt::format(". {} settles this", flag)));
}

void ShapeOptions::overrideSizes(Shard &shard) const {
  for (const auto &[name, size] : {std::pair("experts", &Model::experts),
                                   {"topk", &Model::topk},
                                   {"hidden", &Model::hidden},
                                   {"intermediate", &Model::intermediate}}) {
    shard.*size = given.*size > 0 ? given.*size : shard.*size;
    if (shard.*size == 0)
      refuse("--{} is missing; give --model, or all of --experts, --topk, --hidden and --intermediate", name);
  }
  if (given.intermediate > 0)
    shard.narrowestShard = 0;
  shard.sharedExperts = given.sharedExperts;
  shard.experts += given.sharedExperts;
  shard.topk += given.sharedExperts;
}

void ShapeOptions::overrideGate(Gate &gate) const {
  if (!given.gate.activation.empty())
    gate = {given.gate.activation};
  for (const auto constant : {&Gate::alpha, &Gate::beta, &Gate::limit})
    gate.*constant = given.gate.*constant ? given.gate.*constant : gate.*constant;
}

void ShapeOptions::overrideFormat(Shard &shard) const {
  WeightFormat &weights = shard.weights;
  const WeightFormat &flags = given.weights;
  const std::string asked = dtype == "bfloat16" ? "bf16" : dtype == "float16" ? "fp16" : dtype;
  const bool otherFormat = asked != "auto" && asked != weights.dtype;
  const bool laidOut = flags.perChannel || flags.groupSize > 0 || !blockShape.empty();
  const bool scaled = laidOut || flags.staticScales;
  if (otherFormat || scaled) {
    weights = {.dtype = otherFormat ? asked : weights.dtype,
               .groupSize = flags.groupSize,
               .perChannel = flags.perChannel,
               .staticScales = flags.staticScales,
               .e8m0Scales = flags.e8m0Scales};
    if (!laidOut)
      weights.groupSize = weights.row().usualGroup;
    if (!blockShape.empty())
      weights.blockShape = {blockShape[0], blockShape[1]};
    shard.halfActivations = weights.isPlain() ? weights.dtype == "fp16" : shard.halfActivations;
  }
  const Format &format = weights.row();
  if (laidOut && format.fixedGroup > 0)
    refuse("{} always has groups of {}, so it takes no flag for its scales", format.name, format.fixedGroup);
  if (scaled && weights.isPlain())
    refuse("--block-shape, --group-size, --per-channel and --static-scales need a --dtype such as fp8_w8a8");
  if (flags.staticScales && !format.quantizesActivations())
    refuse("--static-scales needs --dtype {}",
           formatsWhere([](const Format &other) { return other.quantizesActivations(); }));
  if (flags.staticScales && flags.groupSize > 0 && format.isW8A8())
    refuse("--static-scales excludes --group-size for {}", format.name);
  if (flags.e8m0Scales && !format.floats)
    refuse("--e8m0-scales needs FP8 weights, but these are {}", weights.dtype);
  weights.zeroPoints |= flags.zeroPoints;
  shard.quantizedInput = given.quantizedInput;
  if (given.halfActivations && weights.isPlain())
    refuse("--fp16-activations needs quantised weights; for others use --dtype fp16");
  shard.halfActivations |= given.halfActivations;
}

void ShapeOptions::widenActivationsAsServed(WeightFormat &weights, const Gpu &gpu, Server server) const {
  const bool asksForW8A8 =
      dtype != "auto" || given.weights.staticScales || given.quantizedInput || powerOfTwo.value_or(false);
  if (weights.dtype != "fp8_w8a8" || asksForW8A8 || (gpu.target->blockScales && server == Server::Vllm))
    return;
  // The card decides, even where another's code path is forced on it.
  const bool lacksFp8 = server == Server::Vllm && !compiler::plainPathOf(gpu.target->host).fp8;
  if (!lacksFp8 && weights != WeightFormat::mxfp8())
    return;
  warn(fmt::format("{} as fp8_w8a16, as is done here; --dtype fp8_w8a8 names the layer with quantised "
                   "activations",
                   lacksFp8 ? fmt::format("an {} has no FP8 instructions, so vLLM runs this model", gpu.name)
                            : "moejit's plug-ins run MXFP8"));
  weights.dtype = "fp8_w8a16";
  weights.staticScales = false;
}

std::vector<Shard> ShapeOptions::shards(const Gpu &gpu, Server server) const {
  if (!serverName.empty())
    server = serverName == "vllm" ? Server::Vllm : Server::Sglang;
  Shard whole;
  if (!model.empty()) {
    const fs::path config = locateConfig(model);
    whole = {readModel(config, prefix)};
    reportDoubts(whole.doubts, config.string());
  }
  overrideSizes(whole);
  overrideGate(whole.gate);
  overrideFormat(whole);
  widenActivationsAsServed(whole.weights, gpu, server);
  if (whole.weights.statesNvfp4Activations && dtype == "auto" && gpu.target->blockScales)
    whole.weights.dtype = nameOf(Quantization::Nvfp4W4A4);
  whole.biases |= given.biases;
  whole.weightOnInput |= given.weightOnInput;
  whole.weightedInput = given.weightedInput;
  whole.batchInvariant = given.batchInvariant;
  if (serverName == "sglang")
    whole.narrowestShard = 0;

  std::vector<std::int64_t> distinctRanks{chosenRank.value_or(0)};
  if (expertParallel && !chosenRank && whole.experts % ranks != 0)
    distinctRanks.push_back(whole.experts % ranks);
  std::vector<Shard> shards;
  for (const std::int64_t rank : distinctRanks) {
    Shard &shard = shards.emplace_back(whole);
    if (expertParallel)
      shard.divideExperts(ranks, rank);
    else
      shard.divideWidth(ranks);
    shard.weights.powerOfTwoScales =
        powerOfTwo.value_or(shard.weights.powerOfTwoScales && shard.uncheckedLayer().quantizes());
    if (!serverName.empty())
      adaptToServer(shard, server, allToAll, gpu);
  }
  return shards;
}

Shard ShapeOptions::shard(const Gpu &gpu) const {
  const std::vector<Shard> all = shards(gpu);
  if (all.size() > 1)
    warn(fmt::format(
        "this is the layer of rank 0, with {0} experts. The ranks from {1} on have {2}, and --ep-rank "
        "{1} names their layer",
        all[0].experts, all[1].rank, all[1].experts));
  return all.front();
}

Gpu ShapeOptions::gpu(int ordinal) const {
  const compiler::Target &target =
      architecture.empty() ? compiler::kHopper : compiler::targetNamed(architecture);
  auto isAsked = [&](const Gpu &gpu) { return architecture.empty() || gpu.target->name == target.name; };
  // Nothing runs here, so --arch may name either code path of a chip.
  auto onAskedPath = [&](const Gpu &gpu) {
    return !architecture.empty() && compiler::targetNamed(gpu.target->name).chip == target.chip &&
                   !isAsked(gpu)
               ? onPath(gpu, target)
               : gpu;
  };
  if (!deviceName.empty()) {
    if (deviceName.size() > kLongestName || deviceName.find(',') != std::string::npos)
      refuse("--device-name goes into a file's name, so it has at most {} bytes and no comma", kLongestName);
    // "NVIDIA H100" would name a table that no such card looks for, and an A10G has more SMs than an A10.
    if (const Gpu like = gpuResembling(deviceName, target); fileFor(like.name) != fileFor(deviceName))
      warn(
          fmt::format(R"("{}" is not the full name of a known GPU, so it passes for an "{}": {} with {} SMs)",
                      deviceName, like.name, like.target->name, like.multiprocessors));
    const Gpu named = onAskedPath(withForcedPath(gpuNamed(deviceName, target)));
    if (!isAsked(named))
      refuse("--arch is {}, but {} is {}", architecture, deviceName, named.target->name);
    return named;
  }
  try {
    if (const std::optional<Card> card = probeCard(ordinal)) {
      const CodePath path = choosePath(*card);
      if (path.isFallback && architecture.empty())
        warn(path.explanation);
      if (const Gpu found = onAskedPath(path.gpu); isAsked(found))
        return found;
    }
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
