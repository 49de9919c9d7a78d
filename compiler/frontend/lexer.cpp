#include "compiler/frontend/syntax.h"
#include "moejit/error.h"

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
bool isWord(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

class Lexer {
public:
  Lexer(std::string_view file, std::string_view text) : file(file), rest(text) {}

  std::vector<Token> run() {
    if (rest.starts_with("\xEF\xBB\xBF"))
      rest.remove_prefix(3);
    while (!rest.empty())
      logicalLine();
    indentTo(0);
    emit(Token::End, "");
    return std::move(tokens);
  }

private:
  [[noreturn]] void reject(std::string_view message) const { rejectSyntax(file, line, message); }

  void emit(Token::Kind kind, std::string_view text) {
    if (kind != Token::String && text.size() > kMaxWordLength)
      reject(fmt::format("a name or a number has at most {} characters", kMaxWordLength));
    tokens.push_back({kind, std::string(text), line});
  }

  std::string_view take(std::size_t count) {
    const std::string_view taken = rest.substr(0, count);
    rest.remove_prefix(taken.size());
    line += static_cast<int>(std::ranges::count(taken, '\n'));
    return taken;
  }

  void skipBlanks() {
    take(rest.find_first_not_of(" \t\r"));
    if (rest.starts_with('#'))
      take(rest.find('\n'));
  }

  void logicalLine() {
    const std::string_view margin = take(rest.find_first_not_of(" \t"));
    skipBlanks();
    if (!rest.empty() && rest[0] != '\n') {
      if (margin.find('\t') != std::string_view::npos)
        reject("indent with spaces, not tabs");
      indentTo(margin.size());
      for (; !rest.empty() && (rest[0] != '\n' || !openLines.empty()); skipBlanks())
        token();
      if (!openLines.empty())
        rejectSyntax(file, openLines.back(), "this bracket is never closed");
      emit(Token::Newline, "");
    }
    take(1);
  }

  void indentTo(std::size_t column) {
    if (column > indents.back()) {
      indents.push_back(column);
      emit(Token::Indent, "");
    }
    for (; column < indents.back(); indents.pop_back())
      emit(Token::Dedent, "");
    if (column != indents.back())
      reject("this indent matches no outer block");
  }

  void token() {
    const char first = rest[0];
    if (first == '\n')
      take(1);
    else if (first == '"' || first == '\'')
      string();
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
      openLines.push_back(line);
    else if ((*found == ")" || *found == "]") && !openLines.empty())
      openLines.pop_back();
    emit(Token::Symbol, take(found->size()));
  }

  std::string_view file, rest;
  int line = 1;
  std::vector<int> openLines;
  std::vector<std::size_t> indents{0};
  std::vector<Token> tokens;
};

} // namespace

void rejectSyntax(std::string_view file, int line, std::string_view message) {
  throw TemplateError(fmt::format("{}:{}: {}", file, line, message));
}

std::vector<Token> tokenize(std::string_view file, std::string_view text) { return Lexer(file, text).run(); }

} // namespace moejit::compiler
