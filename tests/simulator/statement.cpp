#include "tests/simulator/statement.h"

namespace moejit::simulator {

Statement::Statement(std::string_view mnemonic, std::vector<Operand> operands, const Code &code,
                     Register allLanes)
    : opcode(mnemonic.substr(0, mnemonic.find('.'))), allLanes(allLanes), operands(std::move(operands)),
      taken(this->operands.size()), code(code) {
  for (size_t dot = opcode.size(); dot < mnemonic.size(); dot += modifiers.back().size() + 1)
    modifiers.push_back(mnemonic.substr(dot + 1, mnemonic.find('.', dot + 1) - dot - 1));
}

std::optional<int> Statement::takeOneOf(Names names) {
  const auto found = std::ranges::find_first_of(modifiers, names);
  if (found == modifiers.end())
    return std::nullopt;
  const auto index = static_cast<int>(std::ranges::find(names, *found) - names.begin());
  modifiers.erase(found);
  return index;
}

std::optional<std::string_view> Statement::takeName(Names names) {
  const std::optional<int> index = takeOneOf(names);
  return index ? std::optional(std::data(names)[*index]) : std::nullopt;
}

void Statement::ignore(Names names) {
  for (const std::string_view name : names)
    take(name);
}

void Statement::require(Names names) {
  for (const std::string_view name : names)
    if (!take(name))
      fail("{} is modelled only with .{}", opcode, name);
}

Type Statement::takeType() {
  for (const std::string_view modifier : modifiers)
    if (const std::optional<Type> type = Type::named(modifier)) {
      take(modifier);
      return *type;
    }
  fail("unknown type");
}

bool Statement::hasFloatType() const {
  return std::ranges::any_of(modifiers, [](std::string_view name) {
    return Type::named(name).value_or(Type()).kind == Type::Float;
  });
}

const std::vector<Register> &Statement::list(size_t index) {
  if (index >= operands.size())
    fail("operand {} is missing", index + 1);
  taken[index] = true;
  return operands[index].registers;
}

const std::vector<Register> &Statement::list(size_t index, size_t size) {
  if (list(index).size() != size)
    fail("operand {} must have {} parts", index + 1, size);
  return list(index);
}

void Statement::checkAllTaken() const {
  if (!modifiers.empty())
    fail("unknown modifier .{}", modifiers[0]);
  if (const auto left = std::ranges::find(taken, false); left != taken.end())
    fail("operand {} is not modelled", left - taken.begin() + 1);
}

} // namespace moejit::simulator
