#include "runtime/layer/formats.h"

#include <algorithm>
#include <fmt/ranges.h>

namespace moejit::runtime {
namespace {

constexpr std::array kFormats{
    Format{.quantization = Quantization::None},
    Format{.quantization = Quantization::Fp8W8A8,
           .name = "fp8_w8a8",
           .flag = "use_fp8_w8a8",
           .bits = 8,
           .stored = DType::E4M3,
           .encoding = "e4m3",
           .floats = true,
           .quantizedActivations = DType::E4M3,
           .dequantizeCycles = 0.016},
    Format{.quantization = Quantization::Int8W8A8,
           .name = "int8_w8a8",
           .flag = "use_int8_w8a8",
           .bits = 8,
           .stored = DType::I8,
           .encoding = "i8",
           .quantizedActivations = DType::I8,
           .dequantizeCycles = 0.010,
           .servers = {.namedBy = NamedBy::Sglang}},
    Format{.quantization = Quantization::Fp8W8A16,
           .name = "fp8_w8a16",
           .flag = "use_fp8_w8a16",
           .bits = 8,
           .stored = DType::E4M3,
           .encoding = "e4m3",
           .floats = true,
           .dequantizeCycles = 0.016},
    Format{.quantization = Quantization::Int8W8A16,
           .name = "int8_w8a16",
           .flag = "use_int8_w8a16",
           .bits = 8,
           .stored = DType::I8,
           .encoding = "i8",
           .unsignedEncoding = "u8",
           .zeroPoints = true,
           .dequantizeCycles = 0.010,
           .servers = {.vllmNeedsSplitK = true}},
    Format{.quantization = Quantization::Int4W4A16,
           .name = "int4_w4a16",
           .flag = "use_int4_w4a16",
           .bits = 4,
           .stored = DType::U8,
           .encoding = "u4",
           .zeroPoints = true,
           .usualGroup = 128,
           .dequantizeCycles = 0.010,
           .servers = {.sglangCountsBytes = true, .vllmNeedsSplitK = true, .vllmStepsByGroups = true}},
    Format{.quantization = Quantization::Mxfp4W4A16,
           .name = "mxfp4_w4a16",
           .flag = "use_mxfp4_w4a16",
           .bits = 4,
           .stored = DType::U8,
           .encoding = "e2m1",
           .floats = true,
           .fixedScaleType = DType::U8,
           .fixedGroup = 32,
           .dequantizeCycles = 0.014,
           .servers = {.namedBy = NamedBy::Neither}},
    Format{.quantization = Quantization::Nvfp4W4A16,
           .name = "nvfp4_w4a16",
           .flag = "use_nvfp4_w4a16",
           .bits = 4,
           .stored = DType::U8,
           .encoding = "e2m1",
           .floats = true,
           .globalScales = true,
           .fixedScaleType = DType::E4M3,
           .fixedGroup = 16,
           .dequantizeCycles = 0.014},
    Format{.quantization = Quantization::Mxfp4W4A8,
           .name = "mxfp4_w4a8",
           .flag = "use_mxfp4_w4a8",
           .bits = 4,
           .stored = DType::U8,
           .encoding = "e2m1",
           .floats = true,
           .quantizedActivations = DType::E4M3,
           .fixedScaleType = DType::U8,
           .fixedGroup = 32,
           .dequantizeCycles = 0.010},
    Format{.quantization = Quantization::Int4W4A8,
           .name = "int4_w4a8",
           .flag = "use_int4_w4a8",
           .bits = 4,
           .stored = DType::U8,
           .encoding = "u4",
           .quantizedActivations = DType::E4M3,
           .usualGroup = 128,
           .dequantizeCycles = 0.008},
    Format{.quantization = Quantization::Nvfp4W4A4,
           .name = "nvfp4_w4a4",
           .flag = "use_nvfp4_w4a4",
           .bits = 4,
           .stored = DType::U8,
           .encoding = "e2m1",
           .floats = true,
           .globalScales = true,
           .quantizedActivations = DType::U8,
           .fixedScaleType = DType::E4M3,
           .fixedGroup = 16,
           .dequantizeCycles = 0.06},
};

static_assert(std::ranges::all_of(kFormats,
                                  [](const Format &format) {
                                    return &format == &kFormats.at(static_cast<size_t>(format.quantization));
                                  }),
              "the rows must be in the order of Quantization");

} // namespace

std::span<const Format> quantizedFormats() { return std::span(kFormats).subspan(1); }

const Format &formatFor(Quantization quantization) { return kFormats.at(static_cast<size_t>(quantization)); }

const Format *formatNamed(std::string_view name) {
  const auto *found = std::ranges::find(kFormats, name, &Format::name);
  return found == kFormats.end() ? nullptr : found;
}

std::string formatsWhere(bool (*hasProperty)(const Format &)) {
  std::vector<std::string_view> names;
  for (const Format &format : quantizedFormats())
    if (hasProperty(format))
      names.push_back(format.name);
  return fmt::format("{}", fmt::join(names, " or "));
}

} // namespace moejit::runtime
