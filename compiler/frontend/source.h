#pragma once

#include <span>
#include <string>
#include <string_view>

namespace moejit::compiler {

/// Code in the tile language: a whole file, or a definition that is cut from a file of Python.
struct Source {
  std::string file, text;
  int firstLine = 1;
  int margin = 0; ///< How far its top level is indented.
};

/// Lines and columns count from 1, and columns count bytes.
struct Place {
  const Source *source = nullptr;
  int line = 0, column = 0;

  /// Such as "gemm.tile:12:5".
  std::string describe() const;
};

/// A message with its place, the source's line and a mark at the column. Any further places are the calls
/// that led there.
std::string explain(std::span<const Place> places, std::string_view message);

/// Throws TemplateError.
[[noreturn]] void rejectAt(const Place &place, std::string_view message);

} // namespace moejit::compiler
