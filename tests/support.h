#pragma once

#include "runtime/cuda/gpu.h"
#include "runtime/moe/layer.h"

#include <cstdlib>
#include <filesystem>
#include <gmock/gmock.h>

namespace moejit::tests {

class TemporaryFolder : public std::filesystem::path {
public:
  TemporaryFolder() {
    std::string name = std::filesystem::temp_directory_path() / "moejit-XXXXXX";
    assign(mkdtemp(name.data()));
  }
  TemporaryFolder(const TemporaryFolder &) = delete;
  TemporaryFolder &operator=(const TemporaryFolder &) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(*this, ignored);
  }
};

inline const std::vector<std::string> kFormats{"bf16",    "f16",      "tensor",  "static",
                                               "channel", "block128", "block64", "block32"};

/// A layer in one of `kFormats`.
inline runtime::Layer makeLayer(const std::string &format, int experts, int topk, int hidden,
                                int intermediate) {
  using runtime::Scaling;
  runtime::Layer layer{.experts = experts, .topk = topk, .hidden = hidden, .intermediate = intermediate};
  layer.activations = format == "f16" ? DType::F16 : DType::BF16;
  layer.staticInputScale = layer.staticHiddenScale = format == "static";
  if (format.starts_with("block")) {
    layer.scaling = Scaling::Block;
    layer.blockRows = layer.blockColumns = std::stoi(format.substr(5));
  } else if (!format.ends_with("f16")) {
    layer.scaling = format == "channel" ? Scaling::Channel : Scaling::Tensor;
  }
  return layer;
}

} // namespace moejit::tests

#define SKIP_WITHOUT_GPU(device)                                                                             \
  if ((device) != moejit::kCpu && moejit::runtime::gpuCount() == 0)                                          \
  GTEST_SKIP() << "needs a GPU"
