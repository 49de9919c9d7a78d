// An instruction as it is written, and the decoders that make steps of it.

#pragma once

#include "tests/simulator/machine.h"

#include <algorithm>

namespace moejit::simulator {

/// `a`, `{a, b}`, `a|b`, `[a + offset]` or `[a, {b, c}]`.
struct Operand {
  std::vector<Register> registers;
  Word offset = 0;
  bool isAddress = false; ///< Whether it stands in square brackets.
};

struct Address {
  Register base;
  Word offset;

  Word of(const Warp &warp, int lane) const { return warp[base][lane] + offset; }
};

/// A decoder takes the modifiers and operands that it understands. Any that are left make an error.
class Statement {
public:
  using Names = std::initializer_list<std::string_view>;

  Statement(std::string_view mnemonic, std::vector<Operand> operands, const Code &code, Register allLanes);

  bool take(std::string_view modifier) { return takeOneOf({modifier}).has_value(); }
  /// The index of the name that was there.
  std::optional<int> takeOneOf(Names names);
  std::optional<std::string_view> takeName(Names names);
  void ignore(Names names);
  void require(Names names);
  Type takeType();
  bool hasFloatType() const;

  size_t operandCount() const { return operands.size(); }
  const std::vector<Register> &list(size_t index);
  const std::vector<Register> &list(size_t index, size_t size);
  Register operator[](size_t index) { return list(index, 1)[0]; }
  Address address(size_t index) { return {(*this)[index], operands[index].offset}; }
  /// Of an operand that PTX requires to be a number or a label.
  Word constant(size_t index) { return code.initial[(*this)[index]]; }
  Word constant(size_t index, size_t part) { return code.initial[list(index).at(part)]; }
  bool isAddress(size_t index) const { return operands.at(index).isAddress; }
  bool isPredicate(Register name) const { return code.predicates.contains(name); }

  void checkAllTaken() const;

  std::string_view opcode;
  Register allLanes; ///< The members of an `.aligned` instruction.

private:
  std::vector<std::string_view> modifiers;
  std::vector<Operand> operands;
  std::vector<bool> taken;
  const Code &code;
};

/// Each gives nothing for an opcode that is not its own.
using Decoded = std::optional<Step>;
Decoded decodeAccess(Statement &s);
Decoded decodeConversion(Statement &s);
Decoded decodeCopy(Statement &s);
Decoded decodeFloat(Statement &s);
Decoded decodeInteger(Statement &s);
Decoded decodeMove(Statement &s);
Decoded decodeProduct(Statement &s);
Decoded decodeSynchronisation(Statement &s);
Decoded decodeTcgen05(Statement &s);

/// Parts of `decodeCopy`.
Step decodeBulkCopy(Statement &s);
Step decodeTensorMapPrefetch(Statement &s);

/// A step that calls `function(warp, lane)` for each active lane.
template <typename Function>
Step perLane(Function function) {
  return {[=](Warp &warp, Mask mask) { warp.forEach(mask, [&](int lane) { function(warp, lane); }); }};
}

/// A step that sets the first operand to the low `bits` of a function of the next `Arity`.
template <size_t Arity, typename Function>
Step elementwise(Statement &s, int bits, Function function) {
  return [&]<size_t... I>(std::index_sequence<I...>) -> Step {
    return {[=, to = s[0], from = std::array{s[I + 1]...}, kept = lowBits(bits)](Warp &warp, Mask mask) {
      const std::array inputs{warp[from[I]].data()...};
      Lanes result;
      for (int lane = 0; lane < kLanes; ++lane)
        result[lane] = static_cast<Word>(function(inputs[I][lane]...)) & kept;
      warp.write(to, result, mask);
    }};
  }(std::make_index_sequence<Arity>());
}

} // namespace moejit::simulator
