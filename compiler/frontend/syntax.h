#pragma once

#include "compiler/frontend/source.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace moejit::compiler {

struct Token {
  enum Kind : std::uint8_t { Name, Number, String, Symbol, Newline, Indent, Dedent, End };
  Kind kind;
  std::string text;
  Place place;
};

/// Splits a template into Python's tokens. Throws TemplateError.
std::vector<Token> tokenize(const Source &source);

/// A node of the syntax tree. Each kind's comment gives its text, then its children.
struct Node {
  enum Kind : std::uint8_t {
    Number,        ///< digits
    String,        ///< contents
    Name,          ///< name
    Colon,         ///< a whole axis
    Slice,         ///< start, stop, step
    Unary,         ///< operator; operand
    Binary,        ///< operator; left, right
    Conditional,   ///< condition, then, else
    Call,          ///< callee, arguments...
    Keyword,       ///< name; value
    Starred,       ///< sequence
    Subscript,     ///< object, indices...
    Attribute,     ///< name; object
    Tuple,         ///< items...
    Comprehension, ///< target, sequence, element
    Block,         ///< statements...
    Assign,        ///< targets..., value
    If,            ///< condition, block, block
    For,           ///< target, sequence, block
    While,         ///< condition, block
    Assert,        ///< condition, message
    Return,        ///< value
    Include,       ///< module: `from module import *`
    Import,        ///< module; the name that it gets, or one name for each part of a dotted one
    ImportFrom,    ///< module; for each import a keyword: the name that it gets, and its name there
    Def,           ///< name; tuple of parameters, block, decorator if any
    Class,         ///< name; tuple of fields as parameters, block of methods, decorator if any
    Parameter,     ///< name, with a leading * if it takes the rest; annotation, default
    Absent,
  };

  Kind kind = Absent;
  Place place;
  std::string text;
  std::vector<Node> children;

  const Node &operator[](std::size_t i) const { return children[i]; }
  bool isImport() const { return kind == Include || kind == Import || kind == ImportFrom; }
};

/// Parses a template into a block. The nodes refer to `source`, which must outlive them. Throws
/// TemplateError.
Node parse(const Source &source);

} // namespace moejit::compiler
