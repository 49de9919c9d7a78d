#include "tuner/testbed/testbed.h"

#include "compiler/floats.h"
#include "runtime/support/parallel.h"
#include "runtime/support/tensors.h"
#include "runtime/variants/cost_model.h"
#include "tuner/testbed/activate.h"
#include "tuner/testbed/graph_timer.h"

#include <algorithm>
#include <future>
#include <set>
#include <utility>

namespace moejit::tuner {
namespace {

using namespace runtime;

constexpr double kBytesPerReplay = 400e6; // Eight times L2, so that no call finds its weights there.
constexpr double kBytesOfCopies = 6e9;
constexpr float kQuantizedDeviation = 32;
/// Of an input that arrives quantised, over and over.
constexpr std::array kInputScales{0.02F, 0.045F, 0.03F, 0.015F, 0.04F, 0.025F, 0.035F};
constexpr std::int64_t kReferenceProducts = 400'000'000;

double expertBytes(const Layer &layer) {
  return static_cast<double>(layer.weightsPerExpert() * layer.weightBits()) / 8;
}

size_t copyCount(const Layer &layer) {
  return static_cast<size_t>(
      std::max(1.0, kBytesOfCopies / (expertBytes(layer) * static_cast<double>(layer.experts))));
}

DType inputType(const Layer &layer) {
  return layer.input == Input::Plain ? layer.activations : layer.operands();
}

/// Columns of a quantised input per scale.
std::int64_t givenGroup(const Layer &layer) {
  return layer.input == Input::ScaledGroups ? layer.blockColumns : layer.hidden;
}

std::vector<float> decoded(DType dtype, std::span<const std::uint16_t> bits) {
  std::vector<float> values(bits.size());
  std::ranges::transform(bits, values.begin(),
                         [&](std::uint16_t code) { return compiler::decodeFloat(dtype, code); });
  return values;
}

double relativeError(std::span<const float> actual, std::span<const float> truth) {
  double miss = 0, size = 0;
  for (size_t i = 0; i < truth.size(); ++i) {
    miss += (actual[i] - truth[i]) * (actual[i] - truth[i]);
    size += truth[i] * truth[i];
  }
  const double error = miss == 0 ? 0 : std::sqrt(miss / size);
  return std::isnan(error) ? std::numeric_limits<double>::infinity() : error;
}

template <typename Rows>
double rootMeanSquareError(const Rows &actual, const Rows &truth) {
  double sum = 0;
  for (const auto &[token, row] : truth)
    sum += std::pow(relativeError(actual.at(token), row), 2);
  return std::sqrt(sum / static_cast<double>(truth.size()));
}

template <typename Integer>
void fillIntegers(const Buffer &buffer, const std::vector<std::int64_t> &values) {
  const std::vector<Integer> converted(values.begin(), values.end());
  buffer.fill(std::as_bytes(std::span(converted)));
}

} // namespace

Testbed::Testbed(const Layer &layer, int device, Routing routing, std::uint64_t seed, Data data)
    : layer(layer), device(device), scope(device), routing(std::move(routing)), seed(seed), data(data),
      random(seed), w1(layer, RandomWeights::Stack::GateUp, device, data, random),
      w2(layer, RandomWeights::Stack::Down, device, data, random),
      inputs(randomInputs(inputType(layer), layer.input == Input::Plain ? 1 : kQuantizedDeviation,
                          layer.hidden, data, random)),
      expertMap(DType::I32, {layer.routedExperts()}, device), staticScale(DType::F32, {1}, device) {
  std::vector<std::int64_t> map(layer.routedExperts());
  for (std::int64_t id = 0; id < layer.routedExperts(); ++id)
    map[id] = localExpert(id);
  fillIntegers<std::int32_t>(expertMap, map);
  staticScale.fillFloats(std::array{kStaticScale});
}

double Testbed::bytesFor(const Layer &layer, std::int64_t tokens) {
  constexpr double kContextBytes = 1e9;
  const double weights = expertBytes(layer) * static_cast<double>(layer.experts);
  // The accuracy rule has two more sets of weights. The buffers of two token counts overlap for a moment.
  return kContextBytes + std::max(kBytesOfCopies, weights) + 2 * weights +
         2 * static_cast<double>(workspaceBytes(layer, tokens) + 4 * tokens * layer.hidden);
}

std::int64_t Testbed::localExpert(std::int64_t id) const { return id >= 0 && id < layer.experts ? id : -1; }

Testbed::Batch Testbed::drawBatch() {
  Batch batch{routing.draw(layer, tokens, random), std::vector<float>(tokens * layer.topk),
              Buffer(layer.ids, {tokens, layer.topk}, device),
              Buffer(DType::F32, {tokens, layer.topk}, device)};
  // Hard data is only for checking, so every route should count.
  for (size_t route = 0; data != Data::Normal && route < batch.ids.size(); ++route)
    batch.ids[route] %= layer.experts;
  std::ranges::generate(batch.weights,
                        [&] { return std::uniform_real_distribution<float>(0.3F, 1)(random); });
  batch.weightBuffer.fillFloats(batch.weights);
  (layer.ids == DType::I64 ? fillIntegers<std::int64_t> : fillIntegers<std::int32_t>)(batch.idBuffer,
                                                                                      batch.ids);
  return batch;
}

void Testbed::setTokens(std::int64_t count) {
  if (std::exchange(tokens, count) == count)
    return;
  random.seed(seed + tokens);
  batches.clear();
  const double touched = Workload{layer, {}, tokens}.activeExperts() * expertBytes(layer);
  // With few routes to an expert, two batches would be a sample that a config could suit by luck.
  const std::int64_t least = tokens * layer.topk <= 16 * layer.routedExperts() ? 8 : 2;
  while (std::ssize(batches) <
         (device == kCpu || data != Data::Normal
              ? 1
              : std::clamp<std::int64_t>(std::lround(kBytesPerReplay / touched), least, 32)))
    batches.push_back(drawBatch());
  // Under expert parallelism a small batch may miss this rank, and would then check nothing.
  const auto reaches = std::ranges::find_if(batches, [&](const Batch &batch) {
    return std::ranges::any_of(batch.ids, [&](std::int64_t id) { return localExpert(id) >= 0; });
  });
  std::ranges::rotate(batches, reaches);
  x = Buffer(inputType(layer), {tokens, layer.hidden}, device);
  x.fillFloats(inputs.period());
  if (layer.input != Input::Plain) {
    xScale = Buffer(DType::F32, {tokens, cdiv(layer.hidden, givenGroup(layer))}, device);
    xScale.fillFloats(kInputScales);
  }
  out = Buffer(layer.activations, {tokens, layer.hidden}, device);
  workspace = Buffer(DType::I8, {static_cast<std::int64_t>(workspaceBytes(layer, tokens))}, device);

  // The copies of the weights are made now, so that no config is blamed for a lack of memory.
  argumentsOf(std::min(batches.size(), copyCount(layer)) - 1);
  expected = references(data == Data::Normal ? Rounding::StaticScales : Rounding::None);
}

Testbed::Rows Testbed::references(Rounding rounding) const {
  const std::int64_t affordable = kReferenceProducts / (layer.weightsPerExpert() * layer.topk);
  const std::int64_t samples =
      std::min(tokens, std::clamp<std::int64_t>(affordable, 8, device == kCpu ? tokens + 8 : 16));
  std::map<std::int64_t, std::future<std::vector<float>>> computing;
  for (std::int64_t i = 0; i < samples; ++i) {
    const std::int64_t token = i * (tokens - 1) / std::max<std::int64_t>(samples - 1, 1);
    computing[token] = std::async(device == kCpu ? std::launch::deferred : std::launch::async,
                                  [this, token, rounding] { return reference(token, rounding); });
  }
  Rows rows;
  for (auto &[token, row] : computing)
    rows[token] = row.get();
  return rows;
}

std::vector<float> Testbed::inputOf(std::int64_t token) const {
  std::vector<float> row(inputs.row(token).begin(), inputs.row(token).end());
  const std::int64_t group = givenGroup(layer);
  for (std::int64_t i = 0; layer.input != Input::Plain && i < layer.hidden; ++i)
    row[i] *= kInputScales.at((token * cdiv(layer.hidden, group) + i / group) % kInputScales.size());
  return row;
}

std::vector<float> Testbed::reference(std::int64_t token, Rounding rounding) const {
  const DType weightType = weightTypeOf(layer, rounding);
  std::vector<float> input = inputOf(token), result(layer.hidden);
  if (layer.input == Input::Plain)
    roundOperand(layer, rounding, layer.staticInputScale, input);
  for (std::int64_t route = token * layer.topk; route < (token + 1) * layer.topk; ++route) {
    const std::int64_t expert = localExpert(batches[0].ids[route]);
    if (expert < 0)
      continue;
    const float weight = batches[0].weights[route];
    const float before = layer.routerWeight == RouterWeight::OnInput ? weight : 1,
                after = layer.routerWeight == RouterWeight::OnOutput ? weight : 1;
    std::vector<float> first = w1.times(expert, input, weightType);
    for (float &value : first)
      value *= before;
    std::vector<float> hidden = activate(layer.activation, first);
    roundOperand(layer, rounding, layer.staticIntermediateScale, hidden);
    std::vector<float> down = w2.times(expert, hidden, weightType);
    for (float &value : down)
      value *= after;
    roundResult(layer, rounding, down);
    std::ranges::transform(result, down, result.begin(), std::plus());
  }
  roundResult(layer, rounding, result);
  return result;
}

MoeArguments Testbed::argumentsOf(size_t call) {
  const size_t copy = call % copyCount(layer);
  auto given = [](bool present, const Buffer &buffer) {
    return present ? std::optional(buffer.tensor()) : std::nullopt;
  };
  MoeArguments arguments;
  arguments.hiddenStates = x.tensor();
  arguments.w1 = w1.copy(copy);
  arguments.w2 = w2.copy(copy);
  arguments.topkWeights = batches[call].weightBuffer.tensor();
  arguments.topkIds = batches[call].idBuffer.tensor();
  arguments.out = out.tensor();
  arguments.expertMap = given(layer.globalExperts > 0, expertMap);
  arguments.w1Scale = w1.scale();
  arguments.w2Scale = w2.scale();
  arguments.w1GlobalScale = w1.globalScale();
  arguments.w2GlobalScale = w2.globalScale();
  arguments.w1Zp = w1.zeroPoints();
  arguments.w2Zp = w2.zeroPoints();
  arguments.w1Bias = w1.bias();
  arguments.w2Bias = w2.bias();
  arguments.a1qScale = xScale.ifAny();
  arguments.a1Scale = given(layer.staticInputScale, staticScale);
  arguments.a2Scale = given(layer.staticIntermediateScale, staticScale);
  return arguments;
}

void Testbed::runFirstBatch(const Plan &plan) {
  out.poison();
  workspace.poison();
  plan.run(argumentsOf(0), workspace.tensor().data, nullptr);
}

Testbed::Rows Testbed::results(const Plan &plan) {
  runFirstBatch(plan);
  Rows rows;
  for (const auto &[token, truth] : expected)
    rows[token] = decoded(layer.activations, out.readRows(token, 1));
  return rows;
}

double Testbed::error(const Plan &plan) {
  double worst = 0;
  for (const auto &[token, row] : results(plan))
    worst = std::max(worst, relativeError(row, expected.at(token)));
  return worst;
}

double Testbed::meanError(const Plan &plan) { return rootMeanSquareError(results(plan), expected); }

double Testbed::meanErrorOfFormat() const {
  return rootMeanSquareError(references(Rounding::Format), expected);
}

double Testbed::difference(const Plan &plan, const Plan &other) {
  runFirstBatch(other);
  const std::vector<std::uint16_t> truth = out.readRows(0, tokens);
  runFirstBatch(plan);
  const std::vector<std::uint16_t> actual = out.readRows(0, tokens);
  std::vector<double> errors(tokens);
  auto row = [&](std::span<const std::uint16_t> all, size_t token) {
    return decoded(layer.activations, all.subspan(token * layer.hidden, layer.hidden));
  };
  ParallelJobs(tokens, coreCount(), [&](size_t token) {
    errors[token] = relativeError(row(actual, token), row(truth, token));
  }).awaitAll();
  return std::ranges::max(errors);
}

// A rounding to e4m3, bf16 or f16 errs by up to 2^-4, 2^-8 or 2^-11, and a token meets a few.
double Testbed::tolerance() const {
  if (!layer.quantizes())
    return layer.activations == DType::BF16 ? 0.008 : 0.001;
  // Roundings average out over a wide intermediate, and must not hide the loss of one step of its sum.
  constexpr double kRounding = 1.0 / 16, kHalfAStep = 32;
  return std::min(2 * kRounding,
                  std::hypot(kRounding, std::sqrt(kHalfAStep / static_cast<double>(layer.intermediate))));
}

double Testbed::microseconds(const Plan &plan, int replays) {
  std::vector<MoeArguments> calls(batches.size());
  for (size_t call = 0; call < calls.size(); ++call)
    calls[call] = argumentsOf(call);
  auto launchAll = [&](Stream stream) {
    for (const MoeArguments &arguments : calls)
      plan.run(arguments, workspace.tensor().data, stream);
  };
  return timeGraph(launchAll, replays) / static_cast<double>(calls.size());
}

Load Testbed::load() const {
  double experts = 0, routes = 0;
  for (const Batch &batch : batches) {
    std::vector<std::int64_t> local = batch.ids;
    std::erase_if(local, [&](std::int64_t id) { return localExpert(id) < 0; });
    experts += static_cast<double>(std::set(local.begin(), local.end()).size());
    routes += static_cast<double>(local.size());
  }
  return {experts / static_cast<double>(batches.size()), routes / static_cast<double>(batches.size())};
}

} // namespace moejit::tuner
