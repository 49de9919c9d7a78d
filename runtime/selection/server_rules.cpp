#include "runtime/selection/server_rules.h"

#include "runtime/support/messages.h"

#include <bit>
#include <regex>

namespace moejit::runtime {
namespace {

/// The servers call Python's `json.load` on a file that they opened as UTF-8.
void expectPlainJson(std::string text, const std::string &name) {
  auto reject = [&](size_t offset, std::string_view cause) {
    refuse("{}:{}: vLLM and SGLang cannot load {}; save the file as plain JSON in UTF-8", name,
           1 + std::ranges::count(std::string_view(text).substr(0, offset), '\n'), cause);
  };
  // The library takes these two, and Python does not.
  if (text.starts_with("\xEF\xBB\xBF"))
    reject(0, "a byte-order mark");
  if (const size_t zero = text.find('\0'); zero != std::string::npos)
    reject(zero, "UTF-16, or a zero byte");
  // And the other way round.
  for (const std::string_view word : {"Infinity", "NaN"})
    for (size_t at = 0; at = text.find(word, at), at != std::string::npos;)
      text.replace(at, word.size(), word.size(), '1');
  try {
    std::ignore = nlohmann::json::parse(text);
  } catch (const Json::parse_error &error) {
    const size_t offset = std::min(error.byte, text.size()) - 1;
    reject(offset, std::string_view("/#").find(text[offset]) != std::string::npos   ? "a comment"
                   : std::string_view("}]").find(text[offset]) != std::string::npos ? "a trailing comma"
                                                                                    : "this encoding");
  }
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
  expectPlainJson(std::string(bytes), name);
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
