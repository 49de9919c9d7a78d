#pragma once

#include "tuner/models/shard.h"

#include <CLI/CLI.hpp>

namespace moejit::tuner {

/// The flags that say which layer is meant, and on which GPU.
class ShapeOptions {
public:
  /// `impliedRanks` is the default of --tp-size.
  void addTo(CLI::App &command, int impliedRanks = 1);

  /// The different layers that the ranks of a server run on this GPU. There are two if the ranks do not
  /// divide the experts evenly and --ep-rank is not given. --server overrides `server`.
  std::vector<Shard> shards(const runtime::Gpu &gpu, runtime::Server server = runtime::Server::Vllm) const;
  /// The first of those, with a warning if there is another.
  Shard shard(const runtime::Gpu &gpu) const;
  /// The GPU that --device-name names, else the one with this ordinal, else a typical one of --arch. This
  /// process does not touch CUDA for it.
  runtime::Gpu gpu(int ordinal = 0) const;
  /// Refuses a --device-name or --arch that is not this GPU's, for commands that measure.
  void expectGpu(const runtime::Gpu &actual) const;

private:
  void addFormatOptions(CLI::App &command);
  /// Refuses the gaps and warns of the caveats that no flag settles.
  void reportDoubts(const Doubts &doubts, const std::string &file) const;
  void overrideSizes(Shard &shard) const;
  void overrideGate(Gate &gate) const;
  void overrideFormat(Shard &shard) const;
  /// Turns FP8 W8A8 into W8A16 where the server would, unless a flag asks for quantised activations.
  void widenActivationsAsServed(WeightFormat &weights, const runtime::Gpu &gpu, runtime::Server server) const;

  std::string model, prefix, dtype = "auto", deviceName, architecture, serverName, allToAll;
  std::int64_t ranks = 1;
  std::optional<std::int64_t> chosenRank;
  std::vector<std::int64_t> blockShape;
  bool expertParallel = false;
  std::optional<bool> powerOfTwo;
  Shard given; ///< What the other flags say.
};

} // namespace moejit::tuner
