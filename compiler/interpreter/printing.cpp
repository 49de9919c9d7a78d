#include "compiler/interpreter/machine.h"

#include <fmt/ranges.h>

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

/// As NumPy does: in nested brackets, with each row on a line of its own.
std::string textOf(ArrayRef<Cell> cells, ArrayRef<int64_t> shape, bool floats, size_t depth = 0) {
  if (shape.empty())
    return floats ? fmt::format("{:g}", cells[0].real()) : std::to_string(cells[0].integer);
  const size_t step = product(shape.drop_front());
  std::vector<std::string> parts;
  for (; !cells.empty(); cells = cells.drop_front(step))
    parts.push_back(textOf(cells.take_front(step), shape.drop_front(), floats, depth + 1));
  return fmt::format("[{}]", fmt::join(parts, shape.size() == 1 ? " " : "\n" + std::string(depth + 1, ' ')));
}

} // namespace

std::string lineOf(PrintOp op, ArrayRef<const Cells *> operands) {
  std::string line;
  for (const auto [i, text] : llvm::enumerate(op.getTexts().getAsValueRange<StringAttr>())) {
    line += text;
    if (i < operands.size())
      line += textOf(*operands[i], shapeOf(op.getValues()[i]), elementOf(op.getValues()[i]).isFloat());
  }
  return line;
}

} // namespace moejit::compiler
