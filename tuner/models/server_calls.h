// How the plug-ins call a layer, where that differs from what the model says.

#pragma once

#include "tuner/models/shard.h"

namespace moejit::tuner {

/// The all-to-all backends that moejit serves a server's layers with, by that server's names for them.
std::vector<std::string> allToAllBackends(runtime::Server server);

/// Whether vLLM quantises the tokens of an FP8 W8A8 layer before this backend sends them, which halves their
/// bytes. `group` is how many columns share a scale, or 0 for a whole row. `hasScalePerRank` says that
/// each rank has its own scale for all its tokens.
bool vllmDispatchesFp8(std::string_view backend, std::int64_t group, bool hasScalePerRank);

/// Changes a shard into the one that the server's plug-in calls. `backend` is empty if no tokens are sent
/// between ranks. Throws ArgumentError.
void adaptToServer(Shard &shard, runtime::Server server, const std::string &backend, const runtime::Gpu &gpu);

} // namespace moejit::tuner
