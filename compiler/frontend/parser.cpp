#include "compiler/frontend/syntax.h"

#include <algorithm>
#include <array>
#include <fmt/format.h>
#include <utility>

namespace moejit::compiler {
namespace {

constexpr int kMaxNesting = 200;
constexpr std::size_t kMaxParameters = 256;

constexpr int kNot = 3, kComparison = 4, kSign = 11;
constexpr std::array<std::pair<std::string_view, int>, 24> kPrecedence{
    {{"or", 1}, {"and", 2}, {"<", 4},  {"<=", 4}, {">", 4},   {">=", 4}, {"==", 4},  {"!=", 4},
     {"is", 4}, {"in", 4},  {"|", 5},  {"^", 6},  {"&", 7},   {"<<", 8}, {">>", 8},  {"+", 9},
     {"-", 9},  {"*", 10},  {"/", 10}, {"%", 10}, {"//", 10}, {"@", 10}, {"**", 12}, {"not", 4}}};

constexpr std::array<std::string_view, 27> kKeywords{
    "and",  "as",  "assert", "break",  "class",  "continue", "def",   "del",  "elif",
    "else", "for", "from",   "global", "if",     "import",   "in",    "is",   "lambda",
    "not",  "or",  "pass",   "raise",  "return", "try",      "while", "with", "yield"};

/// Recursive descent, with precedence climbing for operators.
class Parser {
public:
  explicit Parser(std::vector<Token> tokens) : tokens(std::move(tokens)) {}

  Node statementsUntil(Token::Kind end) {
    Node block = node(Node::Block);
    while (!accept(end))
      block.children.push_back(statement());
    return block;
  }

private:
  /// Bounds the tree's depth, and so the stack of all that walks it.
  class Nesting {
  public:
    explicit Nesting(Parser &parser) : parser(parser), outer(std::exchange(parser.deepest, parser.depth++)) {
      deepen();
    }
    Nesting(const Nesting &) = delete;
    Nesting &operator=(const Nesting &) = delete;
    ~Nesting() {
      --parser.depth;
      parser.deepest = std::max(parser.deepest, outer);
    }
    /// Puts all that was parsed within this one level further down.
    void deepen() const {
      if (++parser.deepest > kMaxNesting)
        parser.reject(fmt::format("code nests at most {} deep", kMaxNesting));
    }

  private:
    Parser &parser;
    int outer;
  };

  const Token &peek(std::size_t ahead = 0) const { return tokens[std::min(next + ahead, tokens.size() - 1)]; }
  [[noreturn]] void reject(std::string_view message) const { rejectAt(peek().place, message); }

  [[noreturn]] void expected(std::string_view what) const {
    const Token &token = peek();
    const std::string found = token.kind == Token::Indent  ? "an indent"
                              : token.kind > Token::Symbol ? "the end of the line"
                                                           : fmt::format("'{}'", token.text);
    reject(fmt::format("expected {}, but found {}", what, found));
  }

  bool at(std::string_view text, std::size_t ahead = 0) const {
    return peek(ahead).kind != Token::String && peek(ahead).text == text;
  }
  bool accept(std::string_view text) { return at(text) && ++next > 0; }
  bool accept(Token::Kind kind) { return peek().kind == kind && ++next > 0; }
  void expect(std::string_view text) {
    if (!accept(text))
      expected(fmt::format("'{}'", text));
  }

  template <typename... Children>
  Node node(Node::Kind kind, std::string text = {}, Children... children) const {
    Node result{kind, peek().place, std::move(text), {}};
    (result.children.push_back(std::move(children)), ...);
    if (!result.children.empty())
      result.place = result[0].place;
    return result;
  }

  static Node placed(const Place &place, Node node) {
    node.place = place;
    return node;
  }

  std::string name() {
    if (peek().kind != Token::Name || std::ranges::count(kKeywords, peek().text) > 0)
      expected("a name or a value");
    return tokens[next++].text;
  }

  Node named(Node::Kind kind) {
    Node result = node(kind);
    result.text = name();
    return result;
  }

  Node statement() {
    const Nesting nesting(*this);
    const Place start = peek().place;
    if (at("@") || at("def") || at("class"))
      return definition();
    if (accept("if"))
      return conditional();
    if (accept("for")) {
      Node loop = loopHeader(Node::For);
      loop.children.push_back(block());
      return loop;
    }
    if (accept("while")) {
      Node loop = placed(start, node(Node::While, "", expression()));
      loop.children.push_back(block());
      return loop;
    }
    Node result = simpleStatement();
    if (result.kind == Node::Return || result.kind == Node::Assert || result.isImport())
      result.place = start;
    if (!accept(Token::Newline))
      expected("the end of the line");
    return result;
  }

  Node simpleStatement() {
    if (accept("pass"))
      return node(Node::Block);
    if (accept("return"))
      return node(Node::Return, "", peek().kind == Token::Newline ? node(Node::Name, "None") : expressions());
    if (accept("assert")) {
      Node result = node(Node::Assert, "", expression());
      result.children.push_back(accept(",") ? expression() : Node());
      return result;
    }
    if (at("break") || at("continue"))
      reject(fmt::format("there is no '{}'; use an 'if', or the condition of a 'while'", peek().text));
    if (accept("import"))
      return import();
    if (accept("from"))
      return importFrom();
    if (peek().kind == Token::Name && !at("not") && std::ranges::count(kKeywords, peek().text) > 0)
      reject(fmt::format("a statement of the tile language cannot start with '{}'", peek().text));
    Node first = expressions();
    if (peek().kind == Token::Symbol && peek().text.size() > 1 && peek().text.ends_with('=')) {
      Token operation = tokens[next++];
      operation.text.pop_back();
      return node(Node::Assign, "", first,
                  placed(operation.place, node(Node::Binary, operation.text, first, expressions())));
    }
    if (first.kind == Node::Name && accept(":"))
      expression(); // As in Python, the annotation is for the reader.
    if (!at("="))
      return first;
    Node assign = node(Node::Assign, "", std::move(first));
    while (accept("="))
      assign.children.push_back(expressions());
    return assign;
  }

  Node import() {
    Node result = node(Node::Import);
    do {
      result.text += result.text.empty() ? "" : ".";
      result.text += result.children.emplace_back(node(Node::Name, name())).text;
    } while (accept("."));
    if (accept("as"))
      result.children = {node(Node::Name, name())};
    return result;
  }

  Node importFrom() {
    Node result = node(Node::ImportFrom);
    while (accept("."))
      result.text += ".";
    if (result.text.empty() || !at("import"))
      for (result.text += name(); accept(".");)
        result.text += "." + name();
    expect("import");
    if (accept("*")) {
      result.kind = Node::Include;
      return result;
    }
    const bool bracketed = accept("(");
    do
      result.children.push_back(importedName());
    while (accept(",") && !(bracketed && at(")")));
    if (bracketed)
      expect(")");
    return result;
  }

  Node importedName() {
    Node original = named(Node::Name);
    std::string local = accept("as") ? name() : original.text;
    return node(Node::Keyword, std::move(local), std::move(original));
  }

  void openBlock() {
    expect(":");
    if (!accept(Token::Newline) || !accept(Token::Indent))
      expected("an indented block");
  }

  Node block() {
    openBlock();
    return statementsUntil(Token::Dedent);
  }

  Node conditional() {
    const Nesting nesting(*this);
    Node result = node(Node::If, "", expression());
    result.children.push_back(block());
    result.children.push_back(accept("elif") ? conditional() : accept("else") ? block() : node(Node::Block));
    return result;
  }

  Node loopHeader(Node::Kind kind) {
    Node targets = node(Node::Tuple, "", primary());
    while (accept(","))
      targets.children.push_back(primary());
    expect("in");
    return node(kind, "", std::move(targets.children.size() == 1 ? targets.children[0] : targets),
                kind == Node::For ? expression() : operation(1));
  }

  Node definition() {
    Node decorator;
    if (accept("@")) {
      decorator = expression();
      accept(Token::Newline);
    }
    Node result = accept("class") ? record() : function();
    result.children.push_back(std::move(decorator));
    return result;
  }

  Node function() {
    expect("def");
    Node result = named(Node::Def);
    expect("(");
    result.children.push_back(list(node(Node::Tuple), ")", &Parser::parameter));
    if (result[0].children.size() > kMaxParameters)
      reject(fmt::format("a function has at most {} parameters", kMaxParameters));
    if (accept("->"))
      expression(); // As in Python, the annotation is for the reader.
    result.children.push_back(block());
    return result;
  }

  Node record() {
    Node result = named(Node::Class), fields = node(Node::Tuple), methods = node(Node::Block);
    for (openBlock(); !accept(Token::Dedent);) {
      if (at("@") || at("def")) {
        methods.children.push_back(statement());
        continue;
      }
      if (!accept(Token::String) && !accept("pass")) {
        if (!at(":", 1))
          reject("a record holds only fields, written 'name: type', and methods");
        fields.children.push_back(parameter());
      }
      if (!accept(Token::Newline))
        expected("the end of the line");
    }
    if (fields.children.size() + methods.children.size() > kMaxParameters)
      reject(fmt::format("a record has at most {} fields and methods", kMaxParameters));
    result.children.push_back(std::move(fields));
    result.children.push_back(std::move(methods));
    return result;
  }

  Node parameter() {
    Node result = node(Node::Parameter);
    result.text = accept("*") ? "*" : "";
    result.text += name();
    result.children.push_back(accept(":") ? expression() : Node());
    result.children.push_back(accept("=") ? expression() : Node());
    return result;
  }

  Node list(Node result, std::string_view close, Node (Parser::*item)()) {
    while (!accept(close)) {
      result.children.push_back((this->*item)());
      if (!at(close) && !accept(","))
        expected(fmt::format("',' or '{}'", close));
    }
    return result;
  }

  Node expressions() {
    Node first = expression();
    if (!at(","))
      return first;
    Node tuple = node(Node::Tuple, "", std::move(first));
    while (accept(",") && !at("=") && peek().kind != Token::Newline)
      tuple.children.push_back(expression());
    return tuple;
  }

  Node expression() {
    const Nesting nesting(*this);
    Node value = operation(1);
    if (!accept("if"))
      return value;
    Node condition = operation(1);
    expect("else");
    return node(Node::Conditional, "", std::move(condition), std::move(value), expression());
  }

  int precedence() const {
    const auto *found = std::ranges::find_if(kPrecedence, [&](auto entry) { return at(entry.first); });
    return found == kPrecedence.end() || (at("not") && !at("in", 1)) ? 0 : found->second;
  }

  Node operation(int weakest) {
    const Nesting nesting(*this);
    Node left = prefixed();
    for (int level = precedence(); level >= weakest; level = precedence()) {
      nesting.deepen();
      auto [kind, symbol, place] = tokens[next++];
      if (symbol == "is" && accept("not"))
        symbol = "is not";
      const bool isNegated = symbol == "not" && accept("in");
      Node right = operation(symbol == "**" ? kSign : level + 1);
      left = placed(place, node(Node::Binary, isNegated ? "in" : symbol, std::move(left), std::move(right)));
      if (isNegated)
        left = node(Node::Unary, "not", std::move(left));
      if (level == kComparison && precedence() == kComparison)
        reject("comparisons do not chain; join them with & or 'and'");
    }
    return left;
  }

  Node prefixed() {
    const Place start = peek().place;
    if (accept("not"))
      return placed(start, node(Node::Unary, "not", operation(kNot)));
    for (const char *symbol : {"-", "~"})
      if (accept(symbol))
        return placed(start, node(Node::Unary, symbol, operation(kSign)));
    return primary();
  }

  Node primary() {
    const Nesting nesting(*this);
    for (Node value = atom();; nesting.deepen()) {
      if (accept("("))
        value = list(node(Node::Call, "", std::move(value)), ")", &Parser::argument);
      else if (accept("["))
        value = list(node(Node::Subscript, "", std::move(value)), "]", &Parser::index);
      else if (accept("."))
        value = attributeOf(std::move(value));
      else
        return value;
    }
  }

  Node attributeOf(Node owner) {
    Node result = named(Node::Attribute);
    result.children.push_back(std::move(owner));
    return result;
  }

  Node item() { return accept("*") ? node(Node::Starred, "", expression()) : expression(); }

  Node argument() {
    if (peek().kind != Token::Name || !at("=", 1))
      return item();
    std::string keyword = name();
    expect("=");
    return node(Node::Keyword, std::move(keyword), expression());
  }

  Node index() {
    Node slice = node(Node::Slice);
    auto bound = [&] { return at(":") || at(",") || at("]") ? Node() : expression(); };
    Node start = at(":") ? Node() : item();
    if (!accept(":"))
      return start;
    slice.children = {std::move(start), bound(), accept(":") ? bound() : Node()};
    if (std::ranges::all_of(slice.children, [](const Node &part) { return part.kind == Node::Absent; }))
      return placed(slice.place, node(Node::Colon));
    return slice;
  }

  Node bracketed(std::string_view close) {
    if (accept(close))
      return node(Node::Tuple);
    Node first = item();
    if (close == ")" && accept(")"))
      return first;
    if (accept("for")) {
      Node result = loopHeader(Node::Comprehension);
      result.children.push_back(std::move(first));
      expect(close);
      return result;
    }
    if (!at(close) && !accept(","))
      expected(fmt::format("',' or '{}'", close));
    return list(node(Node::Tuple, "", std::move(first)), close, &Parser::item);
  }

  Node atom() {
    if (accept("("))
      return bracketed(")");
    if (accept("["))
      return bracketed("]");
    Node result = node(Node::Name, peek().text);
    if (accept(Token::Number))
      result.kind = Node::Number;
    else if (accept(Token::String))
      result.kind = Node::String;
    else
      name();
    return result;
  }

  std::vector<Token> tokens;
  std::size_t next = 0;
  int depth = 0;
  int deepest = 0; ///< Of all that the innermost `Nesting` holds.
};

} // namespace

Node parse(const Source &source) { return Parser(tokenize(source)).statementsUntil(Token::End); }

} // namespace moejit::compiler
