#include "compiler/frontend/syntax.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <fmt/format.h>

namespace moejit::compiler {
namespace {

constexpr std::size_t kMaxWordLength = 128;

// Longest first, so that a prefix never wins.
constexpr std::array<std::string_view, 42> kSymbols{
    "//=", "<<=", ">>=", "**", "//", "<<", ">>", "<=", ">=", "==", "!=", "+=", "-=", "*=",
    "/=",  "%=",  "&=",  "|=", "^=", "->", "+",  "-",  "*",  "/",  "%",  "&",  "|",  "^",
    "~",   "<",   ">",   "=",  "(",  ")",  "[",  "]",  ",",  ":",  ".",  "@",  "{",  "}"};

bool isDigit(char c) { return c >= '0' && c <= '9'; }
bool isQuote(char c) { return c == '"' || c == '\''; }
bool isWord(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

class Lexer {
public:
  explicit Lexer(const Source &source)
      : rest(source.text), here{&source, source.firstLine, 1}, start(here),
        indents{static_cast<std::size_t>(source.margin)} {}

  std::vector<Token> run() {
    if (rest.starts_with("\xEF\xBB\xBF"))
      rest.remove_prefix(3);
    while (!rest.empty())
      logicalLine();
    start = here;
    indentTo(indents.front());
    emit(Token::End, "");
    return std::move(tokens);
  }

private:
  [[noreturn]] void reject(std::string_view message) const { rejectAt(start, message); }

  void emit(Token::Kind kind, std::string_view text) {
    if (kind != Token::String && text.size() > kMaxWordLength)
      reject(fmt::format("a name or a number has at most {} characters", kMaxWordLength));
    tokens.push_back({kind, std::string(text), start});
  }

  std::string_view take(std::size_t count) {
    const std::string_view taken = rest.substr(0, count);
    rest.remove_prefix(taken.size());
    for (const char c : taken)
      here = {here.source, here.line + (c == '\n' ? 1 : 0), c == '\n' ? 1 : here.column + 1};
    return taken;
  }

  void skipBlanks() {
    take(rest.find_first_not_of(" \t\r"));
    if (rest.starts_with('#'))
      take(rest.find('\n'));
    start = here;
  }

  void logicalLine() {
    const std::string_view margin = take(rest.find_first_not_of(" \t"));
    skipBlanks();
    if (!rest.empty() && rest[0] != '\n') {
      if (margin.find('\t') != std::string_view::npos)
        reject("indent with spaces, not tabs");
      indentTo(margin.size());
      for (; !rest.empty() && (rest[0] != '\n' || !openBrackets.empty()); skipBlanks())
        token();
      if (!openBrackets.empty())
        rejectAt(openBrackets.back(), "this bracket is never closed");
      emit(Token::Newline, "");
    }
    take(1);
  }

  void indentTo(std::size_t column) {
    if (column > indents.back()) {
      indents.push_back(column);
      emit(Token::Indent, "");
    }
    for (; column < indents.back() && indents.size() > 1; indents.pop_back())
      emit(Token::Dedent, "");
    if (column != indents.back())
      reject("this indent matches no outer block");
  }

  void token() {
    const char first = rest[0];
    if (first == '\n')
      take(1);
    else if (rest.starts_with("\\\n") || rest.starts_with("\\\r\n"))
      take(rest.find('\n') + 1);
    else if (isQuote(first))
      string();
    else if (rest.size() > 1 && isQuote(rest[1]) && (first == 'r' || first == 'f'))
      prefixedString();
    else if (isDigit(first) || (first == '.' && rest.size() > 1 && isDigit(rest[1])))
      number();
    else if (isWord(first))
      emit(Token::Name, take(std::ranges::find_if_not(rest, isWord) - rest.begin()));
    else
      symbol();
  }

  void string() {
    const bool triple = rest.starts_with(std::string(3, rest[0]));
    const std::string_view quote = take(triple ? 3 : 1);
    const std::size_t end = rest.find(quote);
    const std::string_view contents = rest.substr(0, end);
    if (end == std::string_view::npos || (!triple && contents.find('\n') < end))
      reject("this string is never closed");
    if (!triple && contents.find('\\') < end)
      reject("strings have no escapes");
    emit(Token::String, take(end));
    take(quote.size());
  }

  void prefixedString() {
    if (take(1) == "f")
      reject("there are no f-strings; give print each value as an argument of its own");
    string();
  }

  void number() {
    auto isExponentSign = [&](std::size_t i) {
      return (rest[i] == '-' || rest[i] == '+') && (rest[i - 1] == 'e' || rest[i - 1] == 'E') &&
             !rest.starts_with("0x");
    };
    std::size_t end = 1;
    while (end < rest.size() && (isWord(rest[end]) || rest[end] == '.' || isExponentSign(end)))
      ++end;
    emit(Token::Number, take(end));
  }

  void symbol() {
    const auto *found = std::ranges::find_if(kSymbols, [&](auto symbol) { return rest.starts_with(symbol); });
    if (found == kSymbols.end())
      reject(fmt::format("unexpected byte 0x{:02x}", static_cast<unsigned char>(rest[0])));
    if (*found == "(" || *found == "[")
      openBrackets.push_back(start);
    else if ((*found == ")" || *found == "]") && !openBrackets.empty())
      openBrackets.pop_back();
    emit(Token::Symbol, take(found->size()));
  }

  std::string_view rest;
  Place here, start; ///< Of the rest, and of the token that is being read.
  std::vector<Place> openBrackets;
  std::vector<std::size_t> indents;
  std::vector<Token> tokens;
};

} // namespace

std::vector<Token> tokenize(const Source &source) { return Lexer(source).run(); }

} // namespace moejit::compiler
