#include "compiler/frontend/slices.h"

#include "compiler/frontend/builtins.h"
#include "compiler/ordering/linear_forms.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

/// A constant bound as Python reads it: one below 0 counts from the end, and none lies outside `lowest` and
/// `highest`.
int64_t clamped(const Object &bound, int64_t size, int64_t lowest, int64_t highest) {
  const int64_t position = bound.integer("a bound of this slice");
  return std::clamp(position < 0 ? position + size : position, lowest, highest);
}

Object spanOf(Builder &ir, Value source, unsigned axis, ArrayRef<Object> slice) {
  const bool isTensor = isa<GlobalType>(source.getType());
  if (!slice[2].isNone() && slice[2].constant() != Constant(int64_t{1}))
    reject("a slice of a {} takes no step; {}", isTensor ? "tensor" : "tile",
           isTensor ? "index it with a vector such as span(0, 8) * 2" : "see deinterleave");
  const int64_t size = shapeOf(source)[axis];
  auto extent = [&]() -> Object {
    return ShapedType::isDynamic(size) ? Object(Value(ir.make<DimOp>(argumentOf(source), axis))) : size;
  };
  auto positionOf = [&](const Object &bound) -> Object {
    if (bound.value())
      return ir.scalar(bound, DType::I32, "a bound of a slice");
    // A window keeps its length past the end, so that its shape is the same in every step of a loop.
    if (!isTensor)
      return clamped(bound, size, 0, size);
    return bound.integer("a bound of a slice") < 0 ? applyBinary({"+", {extent(), bound}, &ir}) : bound;
  };
  const Object start = slice[0].isNone() ? int64_t{0} : positionOf(slice[0]),
               stop = slice[1].isNone() ? extent() : positionOf(slice[1]);
  const std::optional<int64_t> length =
      start.value() || stop.value() ? LinearForms().difference(ir.registers(stop), ir.registers(start))
                                    : *foldBinary("-", stop, start).get<int64_t>();
  if (!length)
    reject("a slice must have a length that is known while compiling, as in x[i:i + 64]; for a ragged end, "
           "take the whole length and use a mask");
  return Group{Group::Span, {start, Object(*length).extent("a slice's length")}};
}

} // namespace

std::vector<Object> sliceOfTuple(const std::vector<Object> &items, const Object &slice) {
  const auto *bounds = slice.items(Group::Slice);
  if (!bounds)
    return items;
  const int64_t size = std::ssize(items),
                step = (*bounds)[2].isNone()
                           ? 1
                           : std::clamp((*bounds)[2].integer("a step"), -size - 1, size + 1);
  if (step == 0)
    reject("a slice's step must not be 0");
  const int64_t first = step > 0 ? 0 : size - 1, end = step > 0 ? size : -1;
  auto positionOf = [&](const Object &bound, int64_t otherwise) {
    return bound.isNone() ? otherwise : clamped(bound, size, std::min(first, end), std::max(first, end));
  };
  std::vector<Object> chosen;
  for (int64_t i = positionOf((*bounds)[0], first), stop = positionOf((*bounds)[1], end);
       (stop - i) * step > 0; i += step)
    chosen.push_back(items[i]);
  return chosen;
}

void replaceSlices(Builder &ir, Value source, MutableArrayRef<Object> indices) {
  unsigned axis = 0;
  for (Object &index : indices) {
    if (const auto *slice = index.items(Group::Slice); slice && axis < shapeOf(source).size())
      index = spanOf(ir, source, axis, *slice);
    axis += index.isNone() ? 0 : 1;
  }
}

} // namespace moejit::compiler
