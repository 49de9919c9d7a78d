#include "runtime/tables/json_text.h"

#include "runtime/support/messages.h"

#include <charconv>
#include <cmath>

namespace moejit::runtime {
namespace {

constexpr int kDeepest = 100;

/// No key or value that matters here goes beyond ASCII, so every other character becomes "?".
std::string toAscii(std::string_view bytes) {
  if (bytes.starts_with("\xEF\xBB\xBF"))
    bytes.remove_prefix(3);
  const bool marked = bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
  const size_t firstZero = bytes.substr(marked ? 2 : 0, 2).find('\0');
  const bool wide = firstZero != std::string_view::npos;
  std::string text;
  for (size_t i = marked ? 2 : 0; i + (wide ? 1 : 0) < bytes.size(); i += wide ? 2 : 1) {
    const char low = wide ? bytes[i + 1 - firstZero] : bytes[i], high = wide ? bytes[i + firstZero] : '\0';
    const bool loneReturn = !text.empty() && text.back() == '\r' && low != '\n';
    if (loneReturn)
      text.back() = '\n';
    text += high == 0 && (low & 0x80) == 0 ? low : '?';
  }
  return text;
}

/// Rewrites what JSON lacks, and leaves every line where it is.
std::string toStrictJson(std::string_view text) {
  std::string strict;
  size_t pendingComma = std::string::npos;
  while (!text.empty()) {
    size_t length = 1;
    if (text.starts_with("//") || text.starts_with('#') || text.starts_with("/*")) {
      const bool block = text.starts_with("/*");
      length = std::min(text.find(block ? "*/" : "\n", block ? 2 : 0), text.size()) + (block ? 2 : 0);
      strict.append(std::ranges::count(text.substr(0, length), '\n'), '\n');
    } else if (std::isspace(text[0]) != 0) {
      strict += text[0];
    } else {
      if ((text[0] == '}' || text[0] == ']') && pendingComma != std::string::npos)
        strict[pendingComma] = ' ';
      pendingComma = text[0] == ',' ? strict.size() : std::string::npos;
      if (text[0] == '"')
        for (bool open = true; open && length < text.size(); length += text[length] == '\\' ? 2 : 1)
          open = text[length] != '"';
      std::string_view token = text.substr(0, length);
      for (const std::string_view word : {"Infinity", "-Infinity", "NaN"})
        if (text.starts_with(word)) {
          token = "null";
          length = word.size();
        }
      strict += token;
    }
    text.remove_prefix(std::min(length, text.size()));
  }
  return strict;
}

std::ptrdiff_t lineAt(std::string_view text, size_t offset) {
  return 1 + std::ranges::count(text.substr(0, offset), '\n');
}

} // namespace

Json parseJson(std::string_view bytes, std::string_view name) {
  const std::string text = toStrictJson(toAscii(bytes));
  if (text.find_first_not_of(" \t\r\n") == std::string::npos)
    refuse("{}:1: the file is empty", name);
  try {
    return Json::parse(text, [&](int depth, Json::parse_event_t /*event*/, Json & /*value*/) {
      if (depth > kDeepest)
        refuse("{}: values nest more than {} deep", name, kDeepest);
      return true;
    });
  } catch (const Json::parse_error &error) {
    const std::string_view what = error.what();
    refuse("{}:{}: not valid JSON: {}", name, lineAt(text, error.byte - 1), what.substr(what.find(": ") + 2));
  } catch (const Json::exception &error) {
    refuse("{}: not valid JSON: {}", name, error.what());
  }
}

std::optional<std::int64_t> integerOf(const Json &value) {
  double number = value.is_number() ? value.get<double>() : NAN;
  if (value.is_string()) {
    std::string_view text = value.get_ref<const std::string &>();
    text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
    text = text.substr(0, text.find_last_not_of(' ') + 1);
    if (std::from_chars(text.begin(), text.end(), number).ptr != text.end())
      return std::nullopt;
  }
  const bool whole = std::abs(number) <= INT32_MAX && number == std::floor(number);
  return whole ? std::optional(static_cast<std::int64_t>(number)) : std::nullopt;
}

std::string placeOf(std::string_view bytes, std::string_view name,
                    std::initializer_list<std::string_view> keys) {
  const std::string text = toStrictJson(toAscii(bytes));
  size_t offset = 0;
  for (const std::string_view key : keys)
    if (const size_t found = text.find(fmt::format("\"{}\"", key), offset); found != std::string::npos)
      offset = found;
  return fmt::format("{}:{}", name, lineAt(text, offset));
}

} // namespace moejit::runtime
