#pragma once

#include "tuner/models/shard.h"

#include <CLI/App.hpp>

namespace moejit::tuner {

/// The flags that say which layer is meant, and on which GPU.
class ShapeOptions {
public:
  /// `impliedRanks` is the default of --tp-size.
  void addTo(CLI::App &command, int impliedRanks = 1);

  Shard shard() const;
  /// The GPU that --device-name names, else the one with this ordinal, else a typical one of --arch. This
  /// process does not touch CUDA for it.
  runtime::Gpu gpu(int ordinal = 0) const;
  /// Refuses a --device-name or --arch that is not this GPU's, for commands that measure.
  void expectGpu(const runtime::Gpu &actual) const;

private:
  void addFormatOptions(CLI::App &command);
  void overrideFormat(Shard &shard) const;

  std::string model, prefix, dtype = "auto", deviceName, architecture;
  std::int64_t ranks = 1;
  std::vector<std::int64_t> blockShape;
  bool expertParallel = false;
  std::optional<bool> powerOfTwo;
  Shard given; ///< What the other flags say.
};

} // namespace moejit::tuner
