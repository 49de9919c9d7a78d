#include "runtime/tables/json_text.h"

#include "runtime/support/messages.h"

#include <charconv>
#include <cmath>
#include <map>

namespace moejit::runtime {
namespace {

constexpr size_t kDeepest = 100, kMostValues = 2'000'000, kMostMebibytes = 64;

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

/// Keeps the limits. The library's own builder takes quadratic time over an ordered object's keys, of which
/// a quantised model's config has tens of thousands.
class TreeBuilder : public Json::json_sax_t {
public:
  TreeBuilder(std::string_view text, std::string_view name) : text(text), name(name) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(std::int64_t value) override { return add(value); }
  bool number_unsigned(std::uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string & /*digits*/) override { return add(value); }
  bool string(std::string &value) override { return add(std::move(value)); }
  bool binary(Json::binary_t & /*value*/) override { return false; }
  bool start_array(size_t /*size*/) override { return start(); }
  bool start_object(size_t /*size*/) override { return start(); }

  bool key(std::string &value) override {
    open.back().keys.push_back(std::move(value));
    return true;
  }

  bool end_array() override { return add(finish().values); }

  bool end_object() override {
    auto [keys, values] = finish();
    Json::object_t object;
    object.reserve(keys.size());
    // As in Python, a repeated key keeps its first place and takes its last value.
    std::map<std::string_view, Json *> places;
    for (size_t i = 0; i < keys.size(); ++i) {
      Json *&place = places[keys[i]];
      place = place ? place : &object.emplace_back(keys[i], nullptr).second;
      *place = std::move(values[i]);
    }
    return add(std::move(object));
  }

  bool parse_error(size_t offset, const std::string & /*token*/, const Json::exception &error) override {
    const std::string_view what = error.what();
    const size_t cause = what.find(dynamic_cast<const Json::parse_error *>(&error) ? ": " : "] ") + 2;
    refuse("{}:{}: not valid JSON: {:.200}", name, lineAt(text, offset - 1), what.substr(cause));
  }

  Json root;

private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool start() {
    if (open.size() == kDeepest)
      refuse("{}: values nest more than {} deep", name, kDeepest);
    open.emplace_back();
    return true;
  }

  Container finish() {
    Container last = std::move(open.back());
    open.pop_back();
    return last;
  }

  bool add(Json value) {
    if (++count > kMostValues)
      refuse("{}: the file has more than {} values", name, kMostValues);
    (open.empty() ? root : open.back().values.emplace_back()) = std::move(value);
    return true;
  }

  std::string_view text, name;
  std::vector<Container> open;
  size_t count = 0;
};

} // namespace

Json parseJson(std::string_view bytes, std::string_view name) {
  if (bytes.size() > kMostMebibytes << 20)
    refuse("{}: the file has more than {} MiB", name, kMostMebibytes);
  const std::string text = toStrictJson(toAscii(bytes));
  if (text.find_first_not_of(" \t\r\n") == std::string::npos)
    refuse("{}:1: the file is empty", name);
  TreeBuilder builder(text, name);
  Json::sax_parse(text, &builder);
  return std::move(builder.root);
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
