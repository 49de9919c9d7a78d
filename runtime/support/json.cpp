// RapidJSON reads the text, and nlohmann/json holds the values.

#include "runtime/support/json.h"

#include "runtime/support/messages.h"

#include <charconv>
#include <cmath>
#include <map>
#include <rapidjson/encodedstream.h>
#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>

namespace moejit::runtime {
namespace {

constexpr size_t kDeepest = 100, kMostValues = 2'000'000, kMostMebibytes = 64;

/// Python's `json` reads and writes NaN and Infinity. RapidJSON's conversion of numbers is inexact.
constexpr unsigned kPythonFlags = rapidjson::kParseNanAndInfFlag | rapidjson::kParseNumbersAsStringsFlag |
                                  rapidjson::kParseValidateEncodingFlag;
constexpr unsigned kRelaxedFlags =
    kPythonFlags | rapidjson::kParseCommentsFlag | rapidjson::kParseTrailingCommasFlag;

struct Bytes : rapidjson::MemoryStream {
  explicit Bytes(std::string_view bytes) : MemoryStream(bytes.data(), bytes.size()) {}
};
using Text = rapidjson::AutoUTFInputStream<unsigned, Bytes>;

// NOLINTBEGIN(readability-identifier-naming): RapidJSON calls these by name.

/// The reader's hook for what lies between tokens. It knows // and /* */, but tables have # comments too.
void SkipWhitespace(Text &text) {
  for (rapidjson::SkipWhitespace(text); text.Peek() == '#'; rapidjson::SkipWhitespace(text))
    while (text.Peek() != '\n' && text.Peek() != '\r' && text.Peek() != '\0')
      text.Take();
}

/// Builds a document within the limits, which also keep the reader's recursion shallow. Inserting into an
/// ordered object would take quadratic time, and a quantised model's config has tens of thousands of keys.
class DocumentBuilder : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, DocumentBuilder> {
public:
  bool Null() { return add(nullptr); }
  bool Bool(bool value) { return add(value); }
  bool StartArray() { return start(); }
  bool StartObject() { return start(); }
  bool EndArray(size_t /*size*/) { return add(finish()); }

  bool RawNumber(const char *start, size_t length, bool /*copy*/) {
    const std::string_view text(start, length);
    if (text == "NaN" || text == "Infinity" || text == "-Infinity")
      return add(nullptr);
    Json number = Json::parse(text, nullptr, false);
    return number.is_number() ? add(std::move(number))
                              : fail(fmt::format("{:.60} is not a number that JSON can hold", text));
  }

  /// Keys arrive here too.
  bool String(const char *start, size_t length, bool /*copy*/) {
    // The reader lets the second half of a surrogate pair through alone.
    Bytes bytes({start, length});
    for (unsigned character = 0; bytes.Tell() < length;)
      if (!rapidjson::UTF8<>::Decode(bytes, &character))
        return fail("a string has half of a surrogate pair");
    return add(std::string(start, length));
  }

  bool EndObject(size_t size) {
    Json::array_t keysAndValues = finish();
    Json::object_t object;
    object.reserve(size);
    // As in Python, a repeated key keeps its first place and takes its last value.
    std::map<std::string_view, Json *> places;
    for (size_t i = 0; i < keysAndValues.size(); i += 2) {
      const auto &key = keysAndValues[i].get_ref<const std::string &>();
      Json *&place = places[key];
      place = place ? place : &object.emplace_back(key, nullptr).second;
      *place = std::move(keysAndValues[i + 1]);
    }
    return add(std::move(object));
  }

  Json root;
  std::string failure; ///< Why it stopped the reader, if it did.

private:
  bool fail(std::string cause) {
    failure = std::move(cause);
    return false;
  }

  bool start() {
    open.emplace_back();
    return open.size() <= kDeepest || fail(fmt::format("values nest more than {} deep", kDeepest));
  }

  Json::array_t finish() {
    Json::array_t last = std::move(open.back());
    open.pop_back();
    return last;
  }

  bool add(Json value) {
    (open.empty() ? root : open.back().emplace_back()) = std::move(value);
    return ++count <= kMostValues ||
           fail(fmt::format("the file has more than {} keys and values", kMostValues));
  }

  std::vector<Json::array_t> open;
  size_t count = 0;
};

/// Stops the reader once some keys have all appeared in order.
struct KeyFinder : rapidjson::BaseReaderHandler<rapidjson::UTF8<>, KeyFinder> {
  explicit KeyFinder(std::span<const std::string_view> keys) : missing(keys) {}

  bool Key(const char *start, size_t length, bool /*copy*/) {
    if (std::string_view(start, length) == missing.front())
      missing = missing.subspan(1);
    return !missing.empty();
  }

  std::span<const std::string_view> missing;
};

// NOLINTEND(readability-identifier-naming)

template <typename Handler>
rapidjson::ParseResult read(std::string_view bytes, Handler &handler) {
  Bytes source(bytes);
  Text text(source);
  return rapidjson::GenericReader<rapidjson::AutoUTF<unsigned>, rapidjson::UTF8<>>().Parse<kRelaxedFlags>(
      text, handler);
}

/// Such as "table.json:12", for an offset at which the reader stopped.
std::string placeAt(std::string_view bytes, std::string_view name, size_t offset) {
  Bytes source(bytes);
  size_t line = 1;
  for (Text text(source); text.Tell() < offset;)
    line += text.Take() == '\n' ? 1 : 0;
  return fmt::format("{}:{}", name, line);
}

} // namespace

Json parseJson(std::string_view bytes, std::string_view name) {
  if (bytes.size() > kMostMebibytes << 20)
    refuse("{}: the file has more than {} MiB", name, kMostMebibytes);
  DocumentBuilder builder;
  const rapidjson::ParseResult result = read(bytes, builder);
  if (!result.IsError())
    return std::move(builder.root);
  if (result.Code() == rapidjson::kParseErrorDocumentEmpty)
    refuse("{}:1: {}", name,
           bytes.find_first_of("#/") == std::string_view::npos
               ? "the file is empty"
               : "the file reads as one comment; save it as UTF-8 with LF or CRLF line ends");
  const std::string place = placeAt(bytes, name, result.Offset());
  if (!builder.failure.empty())
    refuse("{}: {}", place, builder.failure);
  if (result.Code() == rapidjson::kParseErrorStringInvalidEncoding)
    refuse("{}: a string is neither UTF-8 nor UTF-16; save the file as UTF-8", place);
  std::string_view cause = rapidjson::GetParseError_En(result.Code());
  cause.remove_suffix(1); // Its full stop, since callers add to the message.
  refuse("{}: not valid JSON: {}", place, cause);
}

std::optional<size_t> whereJsonLoadFails(std::string_view bytes) {
  Bytes source(bytes);
  rapidjson::BaseReaderHandler<> ignoring;
  const rapidjson::ParseResult result = rapidjson::Reader().Parse<kPythonFlags>(source, ignoring);
  if (result.IsError())
    return result.Offset();
  // The reader takes a zero byte for the end.
  return source.Tell() < bytes.size() ? std::optional(source.Tell()) : std::nullopt;
}

std::string dumpJson(const Json &value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string_view causeOf(const Json::exception &error) {
  const std::string_view message = error.what();
  return message.substr(message.find("] ") + 2);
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
  KeyFinder finder(keys);
  return placeAt(bytes, name, read(bytes, finder).Offset());
}

} // namespace moejit::runtime
