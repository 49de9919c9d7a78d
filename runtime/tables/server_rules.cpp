#include "runtime/tables/server_rules.h"

#include "runtime/support/messages.h"

#include <bit>
#include <regex>

namespace moejit::runtime {
namespace {

/// Which of the forms that `parseJson` takes, and Python does not, lies at an offset.
std::string_view formAt(std::string_view bytes, size_t offset) {
  if (bytes.starts_with("\xEF\xBB\xBF"))
    return "a byte-order mark";
  if (bytes.find('\0') != std::string_view::npos)
    return "UTF-16, or a zero byte";
  return bytes[offset] == '/' || bytes[offset] == '#' ? "a comment" : "a trailing comma";
}

/// What Triton needs a key's value to be, if it is not.
std::string_view unmetNeedOf(const std::string &key, const Json &value) {
  const bool isExtent = key.starts_with("BLOCK_SIZE_") || key == "num_warps";
  if (!isExtent && key != "GROUP_SIZE_M" && key != "num_stages" && key != kSplitK)
    return {};
  if (!value.is_number_integer())
    return "a plain integer";
  return isExtent && !std::has_single_bit(value.get<std::uint64_t>()) ? "a power of two" : "";
}

} // namespace

Server serverReading(const fs::path &path) {
  static const std::regex kSglangFolder(R"(triton(_\d+){3})");
  const fs::path folder = fs::absolute(path).lexically_normal().parent_path();
  return std::regex_match(folder.filename().string(), kSglangFolder) ? Server::Sglang : Server::Vllm;
}

Json parsePlainJson(std::string_view bytes, const std::string &name) {
  Json body = parseJson(bytes, name);
  // The servers call Python's `json.load` on a file that they opened as UTF-8.
  if (const std::optional<size_t> offset = whereJsonLoadFails(bytes))
    refuse("{}:{}: vLLM and SGLang cannot load {}; save the file as plain JSON in UTF-8", name,
           1 + std::ranges::count(bytes.substr(0, *offset), '\n'), formAt(bytes, *offset));
  return body;
}

Json parseAsServer(std::string_view bytes, const fs::path &path) {
  const std::string name = path.string();
  Json body = parsePlainJson(bytes, name);
  if (!body.is_object())
    refuse("{}:1: a table must be an object with token counts for keys", name);
  const bool sglang = serverReading(path) == Server::Sglang;
  for (const auto &[key, entry] : body.items()) {
    if (key == "triton_version" && !sglang)
      continue;
    if (!integerOf(key) || key.find_first_not_of(" 0123456789") != std::string::npos || !entry.is_object())
      refuse("{}: {} \"{:.60}\" to be a token count in digits, with an object for its value",
             placeOf(bytes, name, {key}), sglang ? "SGLang needs" : "vLLM and SGLang need", key);
    if (sglang && entry.contains(kSplitK))
      refuse("{}: SGLang fails on the key {}", placeOf(bytes, name, {key, kSplitK}), kSplitK);
    for (const auto &[field, value] : entry.items())
      if (const std::string_view need = unmetNeedOf(field, value); !need.empty())
        refuse("{}: vLLM and SGLang need {:.60} to be {}, but it is {:.60}",
               placeOf(bytes, name, {key, field}), field, need, value.dump());
  }
  return body;
}

} // namespace moejit::runtime
