// What vLLM and SGLang demand of a table's main file, beyond what moejit's own reader does.

#pragma once

#include "runtime/support/files.h"
#include "runtime/support/json.h"
#include "runtime/tables/table_name.h"

namespace moejit::runtime {

/// vLLM's kernel for grouped integers fails without this key in every entry, and SGLang's kernel fails with
/// it.
inline constexpr auto kSplitK = "SPLIT_K";

/// Whose table a file is. SGLang reads only folders that are named after a release of Triton.
Server serverReading(const fs::path &path);

/// Reads a file as the servers' `json.load` does. Throws ArgumentError with the line and the cause.
Json parsePlainJson(std::string_view bytes, const std::string &name);

/// The body of a table of any schema. Throws ArgumentError, with the line and the cause, if its server would
/// fail on it.
Json parseAsServer(std::string_view bytes, const fs::path &path);

} // namespace moejit::runtime
