#pragma once

#include "dialect/tile.h"

#include <map>

namespace moejit::compiler {

/// A sum of variables with constant coefficients, plus some number from `low` to `high`. So the positions of
/// `span(item * 64, 8)` are `64 * item + [0, 7]`.
struct LinearForm {
  bool isConstant() const { return coefficients.empty() && low == high; }
  auto operator<=>(const LinearForm &) const = default;

  std::map<unsigned, int64_t> coefficients; ///< By variable. None is 0.
  int64_t low = 0, high = 0;
};

/// A run-time integer that is no linear function of others.
struct Variable {
  enum Kind : uint8_t {
    Uniform,  ///< The same everywhere in a launch.
    Program,  ///< Has no value in two programs: the program's index, or an item of a persistent loop.
    Rank,     ///< The block's index in its cluster.
    Computed, ///< A function of its operands alone, such as a quotient.
    Other,
  };

  Kind kind;
  mlir::Operation *scope = nullptr; ///< It may have another value each time that the body of this op runs.
  std::optional<int64_t> count{};   ///< It is at least 0 and less than this.
  llvm::SmallVector<LinearForm, 2> operands{};
  int size = 1; ///< Of the tree of its operands.
};

/// Writes a kernel's indices as linear forms, in which equal expressions are one variable. Takes it that
/// arithmetic on indices does not overflow.
class LinearForms {
public:
  /// Covers all that a window names along an axis of its tensor. Null for a gather of arbitrary positions.
  std::optional<LinearForm> positions(tile::WindowOp window, unsigned axis);
  /// `a - b`, if that is the same in every run.
  std::optional<int64_t> difference(mlir::Value a, mlir::Value b);
  /// The variable that has another value in each iteration of a loop.
  unsigned counter(mlir::scf::ForOp loop);

  const Variable &operator[](unsigned variable) const { return variables[variable]; }

private:
  std::optional<LinearForm> formOf(mlir::Value value, int depth);
  std::optional<LinearForm> decompose(mlir::Operation *op, int depth);
  LinearForm inductionVariable(mlir::scf::ForOp loop, int depth);
  LinearForm add(Variable variable);
  /// The variable that has this name and these operands, which is added if there is none yet.
  LinearForm intern(std::string name, Variable variable);

  std::vector<Variable> variables;
  llvm::DenseMap<mlir::Value, std::optional<LinearForm>> forms;
  llvm::DenseMap<mlir::Operation *, unsigned> counters;
  std::map<std::pair<std::string, llvm::SmallVector<LinearForm, 2>>, LinearForm> interned;
};

} // namespace moejit::compiler
