#pragma once

#include <nlohmann/json.hpp>
#include <optional>

namespace moejit::runtime {

/// Keys keep the file's order, which breaks ties in vLLM's look-up.
using Json = nlohmann::ordered_json;

/// Reads JSON as people and Python save it: in UTF-8 or UTF-16, with a byte-order mark, comments, trailing
/// commas, or `Infinity` and `NaN`, which become null. Throws ArgumentError with the name, the line and the
/// cause.
Json parseJson(std::string_view bytes, std::string_view name);

/// The offset of the first byte that Python's `json.load` refuses, in text that `parseJson` reads.
std::optional<size_t> whereJsonLoadFails(std::string_view bytes);

/// On one line, unless there is an indent. Bytes that are not UTF-8 become U+FFFD.
std::string dumpJson(const Json &value, int indent = -1);

/// The library's message without its identifier, such as "key 'table' not found".
std::string_view causeOf(const Json::exception &error);

/// 64, 64.0 and "64" are all 64. None for anything else, and beyond 32 bits.
std::optional<std::int64_t> integerOf(const Json &value);

/// Such as "table.json:12", for the first line on which these keys have all appeared in order, in text that
/// `parseJson` reads.
std::string placeOf(std::string_view bytes, std::string_view name,
                    std::initializer_list<std::string_view> keys);

} // namespace moejit::runtime
