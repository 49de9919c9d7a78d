#include "moejit/routing.h"

#include "runtime/cuda/streams.h"
#include "runtime/jit/code_path.h"
#include "runtime/jit/program.h"
#include "runtime/jit/sources.h"
#include "runtime/layer/layer.h"
#include "runtime/support/expectations.h"
#include "runtime/support/fork_guard.h"
#include "runtime/support/messages.h"
#include "runtime/support/tensors.h"

#include <bit>
#include <cmath>

namespace moejit {
namespace {

using namespace runtime;

/// route.tile's names, in the order of `Scoring`.
constexpr std::array kScorings{"softmax", "sigmoid", "sqrtsoftplus"};

/// All that route.tile is compiled for.
struct Choice {
  std::int64_t experts, topk, groups, topGroups, shared;
  DType logits;
  Scoring scoring;
  bool biased, renormalize;
  int device;

  auto operator<=>(const Choice &) const = default;

  /// Tokens per block: enough that a warp or more has each, with 8 experts to a thread.
  std::int64_t rows() const {
    const auto padded = std::bit_ceil<std::uint64_t>(groups) * std::bit_ceil<std::uint64_t>(experts / groups);
    return std::max<std::int64_t>(1, 1024 / std::max<std::int64_t>(static_cast<std::int64_t>(padded), 64));
  }
};

Choice choiceOf(const Router &router, const Tensor &weights, const Tensor &ids) {
  const Tensor &logits = router.gatingOutput;
  for (const auto &[name, tensor] :
       {std::pair("gating_output", &logits), {"topk_weights", &weights}, {"topk_ids", &ids}}) {
    expectBeside(name, *tensor, "gating_output", logits.device);
    expectRank(name, *tensor, 2, tensor == &logits ? "tokens, experts" : "tokens, top-k");
    expectContiguous(name, *tensor);
    expectAlignedRows(name, Tensor(tensor->data, tensor->dtype, {elementCount(*tensor)}, tensor->device), 16);
  }
  if (logits.dtype != DType::F32 && logits.dtype != DType::BF16 && logits.dtype != DType::F16)
    refuse("gating_output must be f32, bf16 or f16, but is {}", describe(logits));
  const std::int64_t experts = logits.shape[1], topk = ids.shape[1] - router.sharedExperts;
  expect("topk_ids", ids, DType::I32, {logits.shape[0], ids.shape[1]});
  expect("topk_weights", weights, DType::F32, {logits.shape[0], ids.shape[1]});
  if (overlap(weights, ids) || overlap(weights, logits) || overlap(ids, logits))
    refuse("gating_output, topk_weights and topk_ids must not overlap");
  if (const auto &bias = router.correctionBias) {
    expectBeside("e_score_correction_bias", *bias, "gating_output", logits.device);
    expect("e_score_correction_bias", *bias, DType::F32, {experts});
    expectAlignedRows("e_score_correction_bias", *bias, 16);
  }

  if (experts < 1 || experts > kMostExperts)
    refuse("gating_output must have 1 to {} experts, but has {}", kMostExperts, experts);
  if (router.groups < 1 || experts % router.groups != 0)
    refuse("num_expert_group must divide the {} experts, but is {}", experts, router.groups);
  if (router.topkGroups < 1 || router.topkGroups > std::min<std::int64_t>(router.groups, kMostChoices))
    refuse("topk_group must be from 1 to {}, but is {}", std::min<std::int64_t>(router.groups, kMostChoices),
           router.topkGroups);
  if (router.sharedExperts < 0 || router.sharedExperts >= kMostChoices)
    refuse("num_fused_shared_experts must be from 0 to {}, but is {}", kMostChoices - 1,
           router.sharedExperts);
  if (const std::int64_t most = std::min(experts / router.groups * router.topkGroups, kMostChoices);
      topk < 1 || topk > most)
    refuse("topk must be from 1 to {}, but is {}", most, topk);
  if (!std::isfinite(router.scalingFactor))
    refuse("routed_scaling_factor must be finite, but is {}", router.scalingFactor);
  const int groups = router.topkGroups < router.groups ? router.groups : 1;
  return {experts,
          topk,
          groups,
          std::min(router.topkGroups, groups),
          router.sharedExperts,
          logits.dtype,
          router.scoring,
          router.correctionBias.has_value(),
          router.renormalize,
          logits.device};
}

const Runner &runnerFor(const Choice &choice) {
  static std::mutex mutex;
  // Never destroyed: a CUDA graph may run a kernel for as long as the process lives.
  static auto &programs = *new std::map<Choice, std::shared_ptr<Program>>;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Program> &program = programs[choice];
  if (!program)
    program = tileProgram(builtInTemplate("kernels/route"),
                          {{"E", choice.experts},
                           {"TOPK", choice.topk},
                           {"LOGITS", choice.logits},
                           {"SCORING", kScorings.at(static_cast<size_t>(choice.scoring))},
                           {"BIASED", choice.biased},
                           {"GROUPS", choice.groups},
                           {"TOP_GROUPS", choice.topGroups},
                           {"RENORMALIZE", choice.renormalize},
                           {"SHARED", choice.shared},
                           {"ROWS", choice.rows()}},
                          *gpuOf(choice.device).target);
  return program->on(choice.device);
}

} // namespace

void selectExperts(const Router &router, const Tensor &topkWeights, const Tensor &topkIds, Stream stream) {
  const ForkGuard forkGuard;
  const Choice choice = choiceOf(router, topkWeights, topkIds);
  const std::int64_t tokens = topkIds.shape[0], size = choice.experts / choice.groups;
  if (tokens == 0) {
    const CompileScope early;
    runnerFor(choice);
    return;
  }
  std::vector<KernelArgument> arguments{
      Tensor(router.gatingOutput.data, choice.logits, {tokens, choice.groups, size}, choice.device)};
  if (router.correctionBias)
    arguments.emplace_back(
        Tensor(router.correctionBias->data, DType::F32, {choice.groups, size}, choice.device));
  arguments.insert(arguments.end(), {router.scalingFactor, topkWeights, topkIds});
  const Runner &runner = runnerFor(choice);
  checkArguments(runner.signature(), arguments, choice.device);
  const StreamScope scope(choice.device, stream);
  runner.run(arguments, static_cast<int>(cdiv(tokens, choice.rows())), stream);
}

} // namespace moejit
