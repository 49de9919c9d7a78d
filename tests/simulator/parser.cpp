#include "tests/simulator/statement.h"

#include <charconv>
#include <deque>
#include <sstream>
#include <unordered_map>

namespace moejit::simulator {
namespace {

struct Token {
  std::string_view text;
  int line;
};

std::vector<Token> tokenize(const std::vector<std::string> &lines) {
  auto inWord = [](unsigned char c) { return std::isalnum(c) || std::strchr("_$%.:", c); };
  std::vector<Token> tokens;
  for (int number = 1; std::string_view line : lines) {
    line = line.substr(0, line.find("//"));
    while (!line.empty()) {
      const size_t size = std::max<size_t>(1, std::ranges::find_if_not(line, inWord) - line.begin());
      if (!std::isspace(static_cast<unsigned char>(line[0])))
        tokens.push_back({line.substr(0, size), number});
      line.remove_prefix(size);
    }
    ++number;
  }
  return tokens;
}

Word toNumber(std::string_view text) {
  const bool hexadecimal = text.size() > 2 && text[0] == '0' && std::strchr("xXfF", text[1]);
  const std::string_view digits = text.substr(hexadecimal ? 2 : 0, text.find('U') - (hexadecimal ? 2 : 0));
  Word value = 0;
  const char *first = std::to_address(digits.begin()), *last = first + digits.size();
  if (std::from_chars(first, last, value, hexadecimal ? 16 : text[0] == '0' ? 8 : 10).ptr != last)
    fail("cannot read the number {}", text);
  return value;
}

Step decode(Statement statement) {
  for (const auto decoder : {decodeMove, decodeConversion, decodeFloat, decodeInteger, decodeAccess,
                             decodeCopy, decodeSynchronisation, decodeProduct, decodeTcgen05})
    if (Decoded step = decoder(statement)) {
      statement.checkAllTaken();
      return std::move(*step);
    }
  fail("unknown instruction {}", statement.opcode);
}

/// Reads declarations first and instructions afterwards, since a branch may come before its label.
class Parser {
public:
  explicit Parser(Code &code) : code(code), tokens(tokenize(code.lines)) {}

  void run() {
    try {
      scope->names["_"] = allocate(kPoison);
      while (position < tokens.size())
        readDeclaration();
      for (const auto &[symbol, alignment] : dynamicArrays)
        code.initial[symbol] = reserveShared(0, alignment);
      for (const auto &start : instructions) {
        std::tie(position, scope) = start;
        code.steps.push_back(readInstruction());
      }
      code.steps.push_back({.target = Step::kExit, .line = tokens.back().line});
    } catch (const Error &error) {
      fail("{}\n  {}", error.what(), code.describeLine(tokens[position - 1].line));
    }
  }

private:
  struct Scope {
    Scope *outer = nullptr;
    std::unordered_map<std::string, Register> names{};
  };
  struct Variable {
    std::string name;
    Word bytes = 0, alignment = 1;
  };

  std::string_view peek() const { return position < tokens.size() ? tokens[position].text : ""; }
  std::string_view next() {
    if (position == tokens.size())
      fail("the text ends early");
    return tokens[position++].text;
  }
  bool accept(std::string_view text) { return peek() == text && !next().empty(); }
  void skipPast(std::string_view text) {
    while (next() != text)
      ;
  }

  Register allocate(Word value) {
    code.initial.push_back(value);
    return code.initial.size() - 1;
  }
  Register constant(Word value) {
    const auto found = constants.find(value);
    return found != constants.end() ? found->second : constants[value] = allocate(value);
  }
  Word reserveShared(Word bytes, Word alignment) {
    const Word start = (code.dynamicSharedStart + alignment - 1) / alignment * alignment;
    code.dynamicSharedStart = start + bytes;
    return start;
  }

  void readDeclaration() {
    const std::string_view word = next();
    if (word == "{") {
      scope = &scopes.emplace_back(Scope{scope});
    } else if (word == "}" && scope->outer) {
      scope = scope->outer;
    } else if (word == ".version" || word == ".target" || word == ".address_size") {
      next();
    } else if (word == ".pragma" || word == ".global") {
      skipPast(";"); // NVRTC declares variables that it does not use. A use would be an unknown name.
    } else if (word == ".loc" || word == ".file") {
      for (const int line = tokens[position - 1].line;
           position < tokens.size() && tokens[position].line == line;)
        next();
    } else if (word == ".section") {
      skipPast("}");
    } else if (word == ".entry") {
      readEntry();
    } else if (word == ".reg") {
      readRegisters();
    } else if (word == ".shared") {
      readSharedArray();
    } else if (word.ends_with(':')) {
      scope->names[std::string(word.substr(0, word.size() - 1))] = constant(instructions.size());
    } else if (!word.starts_with('.')) {
      instructions.emplace_back(--position, scope);
      skipPast(";");
    } else if (word != ".visible" && word != ".extern") {
      fail("unknown directive {}", word);
    }
  }

  Variable readVariable() {
    Variable variable;
    while (peek().starts_with('.'))
      if (accept(".align"))
        variable.alignment = toNumber(next());
      else if (const std::optional<Type> type = Type::named(next().substr(1)))
        variable.bytes = type->bytes();
    variable.name = next();
    if (accept("[")) {
      variable.bytes *= peek() == "]" ? 0 : toNumber(next());
      skipPast("]");
    }
    return variable;
  }

  void readEntry() {
    skipPast("(");
    for (; accept(".param"); accept(",")) {
      const Variable parameter = readVariable();
      scope->names[parameter.name] = constant(code.parameterBytes.size() * kParameterPitch);
      code.parameterBytes.push_back(parameter.bytes);
    }
    skipPast("{");
    --position;
  }

  void readRegisters() {
    auto declare = [&, predicate = peek() == ".pred"](const std::string &name) {
      const Register added = scope->names[name] = allocate(kPoison);
      if (predicate)
        code.predicates.insert(added);
    };
    do {
      const std::string name = readVariable().name;
      if (accept("<")) {
        for (Word i = 0, count = toNumber(next()); i < count; ++i)
          declare(name + std::to_string(i));
        skipPast(">");
      } else {
        declare(name);
      }
    } while (next() == ",");
  }

  void readSharedArray() {
    const auto [name, bytes, alignment] = readVariable();
    const Register symbol = scope->names[name] = allocate(bytes > 0 ? reserveShared(bytes, alignment) : 0);
    code.sharedSymbols.push_back(symbol);
    if (bytes == 0)
      dynamicArrays.emplace_back(symbol, alignment);
    skipPast(";");
  }

  Word readNumber() { return accept("-") ? -toNumber(next()) : toNumber(next()); }

  Register readValue() {
    if (peek() == "-" || peek().find_first_of("0123456789") == 0)
      return constant(readNumber());
    const std::string name(next());
    for (const Scope *outer = scope; outer; outer = outer->outer)
      if (const auto found = outer->names.find(name); found != outer->names.end())
        return found->second;
    if (!isSpecialRegister(name))
      fail("unknown name {}", name);
    return scopes.front().names[name] = code.specials[name] = allocate(0);
  }

  void readOperand(Operand &operand) {
    operand.isAddress |= peek() == "[";
    if (accept("{") || accept("[")) {
      do
        readOperand(operand);
      while (next() == ",");
      return;
    }
    do
      operand.registers.push_back(readValue());
    while (accept("|"));
    if (accept("+"))
      operand.offset = readNumber();
  }

  Step readInstruction() {
    const int line = tokens[position].line;
    const bool guarded = accept("@"), negated = accept("!");
    const auto guard = guarded ? std::optional(readValue()) : std::nullopt;
    const std::string_view mnemonic = next();
    std::vector<Operand> operands;
    for (; !accept(";"); accept(","))
      readOperand(operands.emplace_back());
    Step step = decode(Statement(mnemonic, std::move(operands), code, constant(lowBits(kLanes))));
    step.guard = guard;
    step.negated = negated;
    step.line = line;
    return step;
  }

  Code &code;
  std::vector<Token> tokens;
  size_t position = 0;
  std::deque<Scope> scopes{1};
  Scope *scope = &scopes.front();
  std::unordered_map<Word, Register> constants;
  std::vector<std::pair<size_t, Scope *>> instructions;
  std::vector<std::pair<Register, Word>> dynamicArrays; ///< With their alignments.
};

} // namespace

Code parse(std::string_view ptx) {
  Code code;
  std::istringstream text{std::string(ptx)};
  for (std::string line; std::getline(text, line);)
    code.lines.push_back(line.erase(0, line.find_first_not_of(" \t")));
  Parser(code).run();
  return code;
}

} // namespace moejit::simulator
