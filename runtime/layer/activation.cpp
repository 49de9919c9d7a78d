#include "runtime/layer/activation.h"

#include "compiler/compiler.h"
#include "runtime/jit/sources.h"
#include "runtime/support/messages.h"

#include <algorithm>
#include <cmath>
#include <fmt/ranges.h>
#include <mutex>

namespace moejit::runtime {
namespace {

constexpr std::array<std::string_view, 12> kNames{"silu",
                                                  "gelu",
                                                  "gelu_tanh",
                                                  "relu2",
                                                  "situ",
                                                  "swigluoai",
                                                  "swigluoai_uninterleave",
                                                  "swiglustep",
                                                  "silu_no_mul",
                                                  "gelu_no_mul",
                                                  "gelu_tanh_no_mul",
                                                  "relu2_no_mul"};

/// What these give would depend on the tile. `max(x, 0)` is an easy slip for `maximum(x, 0.0)`.
void refuseMixing(const compiler::Node &node) {
  constexpr std::array<std::string_view, 11> kMixing{
      "sum", "max", "min", "argmax", "argmin", "cumsum", "dot", "transpose", "reshape", "span", "program_id"};
  const bool isOperator = (node.kind == compiler::Node::Binary && node.text == "@") ||
                          (node.kind == compiler::Node::Attribute && node.text == "T");
  if (isOperator || node.kind == compiler::Node::Subscript ||
      (node.kind == compiler::Node::Call && std::ranges::count(kMixing, node[0].text) > 0))
    refuse("activation must work element by element, as maximum and minimum do, but line {} has {}",
           node.place.line,
           node.kind == compiler::Node::Call ? node[0].text
           : isOperator                      ? node.text
                                             : "an index");
  std::ranges::for_each(node.children, refuseMixing);
}

bool isActivation(const compiler::Node &statement) {
  return statement.kind == compiler::Node::Def && statement.text == "activation" &&
         statement[2].kind == compiler::Node::Absent && !statement[0].children.empty() &&
         statement[0].children.size() <= 2;
}

/// How many tiles a caller's function takes. Trying it out alone keeps its errors apart from a config's.
std::int64_t inspectCustom(const std::string &source) {
  const compiler::Template alone("custom.tile", source);
  const std::vector<compiler::Node> &statements = alone.statements(alone.file());
  if (statements.size() != 1 || !isActivation(statements.front()))
    refuse("activation must hold only `def activation(gate, up)` or `def activation(x)`");
  const compiler::Node &definition = statements.front();
  refuseMixing(definition);
  const std::int64_t halves = std::ssize(definition[0].children);
  compiler::check(*builtInTemplate("kernels/try_custom", source), {{"HALVES", halves}}, compiler::kHopper);
  return halves;
}

std::int64_t halvesOfCustom(const std::string &source) {
  static std::mutex mutex;
  static std::map<std::string, std::int64_t> known;
  const std::scoped_lock lock(mutex);
  const auto found = known.find(source);
  return found != known.end() ? found->second : known.emplace(source, inspectCustom(source)).first->second;
}

} // namespace

Activation activationOf(const std::string &text, std::optional<double> alpha, std::optional<double> beta,
                        std::optional<double> limit) {
  Activation activation;
  if (std::ranges::count(kNames, text) > 0)
    activation = {text, "", text.ends_with("_no_mul") ? 1 : 2};
  else if (text.find("def ") != std::string::npos)
    activation = {"custom", text, halvesOfCustom(text)};
  else
    refuse(R"(activation must be one of {}, or a `def activation`, but is "{:.80}")", fmt::join(kNames, ", "),
           text);

  const bool oai = text.starts_with("swigluoai"), step = text == "swiglustep", situ = text == "situ";
  auto set = [&](const char *name, std::optional<double> given, bool applies, double &value,
                 double unlessGiven) {
    if (given && !applies)
      refuse("{} does not go with the activation {}", name, activation.name);
    if (given && std::isnan(*given))
      refuse("{} must be a number, but is NaN", name);
    value = given.value_or(unlessGiven);
  };
  // As in vLLM, only the interleaved form has gpt-oss's constants.
  const bool gptOss = text == "swigluoai";
  if (oai && !gptOss && !limit)
    refuse("gemm1_clamp_limit is missing: the activation {} needs it", text);
  // vLLM has no default for the gate's cap, and SGLang's is not transformers'.
  if (situ && !alpha)
    refuse("gemm1_alpha is missing: the activation situ needs it");
  for (const auto &[name, cap] : {std::pair("gemm1_alpha", alpha), {"gemm1_beta", beta}})
    if (situ && cap && (*cap <= 0 || std::isinf(*cap)))
      refuse("{} must be positive and finite for the activation situ, but is {}", name, *cap);
  set("gemm1_alpha", alpha, oai || situ, activation.alpha, gptOss ? 1.702 : 1);
  set("gemm1_beta", beta, oai || situ, activation.beta, gptOss ? 1 : 0);
  set("gemm1_clamp_limit", limit, oai || step || text == "silu", activation.limit,
      gptOss || step ? 7 : activation.limit);
  if (activation.limit <= 0)
    refuse("gemm1_clamp_limit must be positive, but is {}", activation.limit);
  return activation;
}

} // namespace moejit::runtime
