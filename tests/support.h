#pragma once

#include "runtime/cuda/gpu.h"
#include "tuner/testbed/formats.h"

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

using tuner::formatNames, tuner::makeLayer;

} // namespace moejit::tests

#define SKIP_WITHOUT_GPU(device)                                                                             \
  if ((device) != moejit::kCpu && moejit::runtime::gpuCount() == 0)                                          \
  GTEST_SKIP() << "needs a GPU"
