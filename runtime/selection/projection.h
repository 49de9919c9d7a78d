// Between moejit's configs and the six keys of a table. docs/tables.md gives the rules.

#pragma once

#include "runtime/tables/table.h"
#include "runtime/variants/workload.h"

namespace moejit::runtime {

/// What the stages of an entry take.
std::int64_t sharedBytesOf(const Layer &layer, const TritonConfig &entry);

/// The nearest to a config that the servers' Triton kernel can run.
TritonConfig project(const Layer &layer, const Config &config);

/// The nearest to an entry that moejit can run. The cost model chooses what the entry leaves open.
Config realize(const Workload &workload, const TritonConfig &entry);

} // namespace moejit::runtime
