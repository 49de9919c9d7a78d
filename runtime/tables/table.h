// The main file of a table, in the schema of vLLM and SGLang.

#pragma once

#include "runtime/support/json.h"

namespace moejit::runtime {

inline constexpr size_t kMostEntries = 4096;

/// What the servers' Triton kernel is launched with. The last two default as they do in Triton.
struct TritonConfig {
  std::int64_t blockM = 0, blockN = 0, blockK = 0, groupM = 0, warps = 4, stages = 3;

  bool operator==(const TritonConfig &) const = default;
};

/// By token count, in the file's order.
using Table = std::vector<std::pair<std::int64_t, TritonConfig>>;

/// Throws ArgumentError with the name, the line and the cause.
Table parseTable(std::string_view bytes, std::string_view name);

Json toJson(const TritonConfig &config);
/// With ascending keys.
Json toJson(Table table);

/// Null if the table has no such key.
const TritonConfig *entryOf(const Table &table, std::int64_t tokens);
void setEntry(Table &table, std::int64_t tokens, const TritonConfig &config);

} // namespace moejit::runtime
