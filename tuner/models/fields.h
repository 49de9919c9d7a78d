#pragma once

#include "runtime/support/files.h"
#include "runtime/support/json.h"

namespace moejit::tuner {

/// A view of an object of a config, and of those that stand in where it lacks a field. A null field counts as
/// absent. The typed accessors throw ArgumentError, with the field's name, for a value of another type.
class Fields {
public:
  /// Null is an empty object.
  explicit Fields(const runtime::Json &object);
  explicit Fields(runtime::Json &&) = delete;

  /// A view in which `object` comes first.
  Fields overriddenBy(const runtime::Json &object) const;
  /// A view in which `object` comes last.
  Fields backedBy(const runtime::Json &object) const;
  /// In the order in which they are searched.
  const std::vector<const runtime::Json *> &objects() const { return searched; }

  const runtime::Json &operator[](std::string_view key) const;
  bool has(std::string_view key) const { return !(*this)[key].is_null(); }
  /// Unlike `has`, this counts a null.
  bool mentions(std::string_view key) const;

  /// In lower case. Empty if absent.
  std::string word(std::string_view key) const;
  std::optional<std::int64_t> integer(std::string_view key) const;
  /// None for 0 and below too, with which configs turn a limit off.
  std::optional<double> positive(std::string_view key) const;
  bool flag(std::string_view key, bool unlessGiven = false) const;
  /// A string is a list of one, and nested lists are flattened.
  std::vector<std::string> strings(std::string_view key) const;
  /// Empty if absent.
  const runtime::Json &object(std::string_view key) const;

private:
  std::vector<const runtime::Json *> searched;
};

/// Whether `word` is one of `words`, which spaces separate.
bool isAmong(std::string_view word, std::string_view words);

/// Throws ArgumentError unless the file holds a JSON object.
runtime::Json readConfigFile(const runtime::fs::path &path);

} // namespace moejit::tuner
