#include "runtime/layer/call_tensors.h"
#include "runtime/layer/layer_json.h"
#include "tests/support.h"

namespace moejit::tests {
namespace {

using namespace runtime;

TEST(Formats, EachIsFoundByItsNameAndHasACaseInTheTestbed) {
  for (const Format &format : quantizedFormats()) {
    EXPECT_EQ(formatNamed(format.name), &format);
    EXPECT_TRUE(std::ranges::any_of(formatNames(), [&](const std::string &name) {
      return makeLayer(name, 1, 1, 64, 64).quantization == format.quantization;
    })) << format.name;
  }
  EXPECT_EQ(formatNamed("fp6_w6a6"), nullptr);
}

TEST(CallTensors, EachNamesAMemberOfItsOwn) {
  MoeArguments arguments;
  for (int i = 0; const CallTensor &entry : kCallTensors) {
    EXPECT_EQ(entry.in(arguments) == nullptr, entry.isOptional()) << entry.name;
    entry.set(arguments, Tensor(nullptr, DType::F32, {++i}, kCpu));
  }
  for (int i = 0; const CallTensor &entry : kCallTensors)
    EXPECT_EQ(entry.in(arguments)->shape[0], ++i) << entry.name;
}

Layer throughText(const Layer &layer) { return layerFromJson(parseJson(dumpJson(toJson(layer)), "")); }

TEST(LayerJson, KeepsEveryFormat) {
  for (const std::string &format : formatNames())
    EXPECT_EQ(throughText(makeLayer(format, 8, 2, 256, 128)), makeLayer(format, 8, 2, 256, 128)) << format;
}

TEST(LayerJson, KeepsEveryField) {
  const Layer layer{.experts = 3,
                    .topk = 2,
                    .hidden = 64,
                    .intermediate = 32,
                    .activations = DType::F16,
                    .activation = {"custom", "def activation(x):  # é\n", 1, 0.1 + 0.2, -HUGE_VAL, 7},
                    .routerWeight = RouterWeight::None,
                    .ids = DType::I64,
                    .globalExperts = 9,
                    .w1Bias = DType::F32,
                    .w2Bias = DType::F16,
                    .quantization = Quantization::Int8W8A16,
                    .scaling = Scaling::Block,
                    .blockRows = 1,
                    .blockColumns = 16,
                    .scales = DType::U8,
                    .unsignedWeights = true,
                    .zeroPoints = true,
                    .stridedScales = true,
                    .w1Alignment = 4,
                    .w2Alignment = 8,
                    .scaleAlignment = 2,
                    .input = Input::ScaledGroups,
                    .staticInputScale = true,
                    .staticIntermediateScale = true,
                    .powerOfTwoScales = true,
                    .batchInvariant = true,
                    .target = forcedTarget(compiler::targetNamed("sm_80"), compiler::targetNamed("sm_100"))};
  const Json object = toJson(layer), defaults = toJson(Layer());
  for (const auto &[key, value] : defaults.items())
    EXPECT_NE(object.at(key), value) << key;
  EXPECT_EQ(object.at("architecture"), "sm_80 on sm_100");
  EXPECT_EQ(throughText(layer), layer);
}

TEST(LayerJson, GivesAMissingKeyItsDefault) {
  EXPECT_EQ(layerFromJson({{"hidden", 64}}), Layer{.hidden = 64});
}

TEST(LayerJson, NamesWhatItRefuses) {
  for (const auto &[text, message] : std::map<std::string, std::string>{
           {"[]", "must be an object"},
           {R"({"hiden": 64})", R"(no key "hiden")"},
           {R"({"hidden": 6.5})", "hidden must be an integer"},
           {R"({"zero_points": 1})", "zero_points must be true or false"},
           {R"({"quantization": "fp6"})", "quantization must be one of none, fp8_w8a8"},
           {R"({"gemm1_alpha": null})", "gemm1_alpha must be a number"},
           {R"({"activation_inputs": 3})", "must be 1 or 2"},
           {R"({"architecture": "sm_80 on sm_1"})", "but is sm_1"}})
    EXPECT_THAT([&] { layerFromJson(parseJson(text, "")); },
                testing::ThrowsMessage<ArgumentError>(testing::HasSubstr(message)));
}

} // namespace
} // namespace moejit::tests
