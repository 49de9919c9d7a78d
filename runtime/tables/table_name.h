#pragma once

#include "runtime/layer/layer.h"

#include <optional>

namespace moejit::runtime {

enum class Server : std::uint8_t { Vllm, Sglang };

/// What the servers put in the name of a table's file.
struct TableName {
  std::int64_t experts = 0, intermediate = 0;
  std::string device;
  std::string dtype; ///< Such as "fp8_w8a8". Empty for 16 bits.
  std::int64_t blockRows = 0, blockColumns = 0;
  bool perChannel = false;

  static TableName of(const Layer &layer, std::string device);
  /// None unless `file` is a name that one of the servers would look for.
  static std::optional<TableName> parse(const std::string &file);

  std::string file(Server server) const;
};

inline constexpr std::string_view kSidecarSuffix = ".moejit.json";

/// The name or path of the sidecar of a table.
std::string sidecarOf(std::string_view table);
/// The inverse of `sidecarOf`.
std::string tableOf(std::string_view sidecar);

} // namespace moejit::runtime
