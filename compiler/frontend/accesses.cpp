#include "compiler/frontend/accesses.h"

#include "compiler/analysis.h"
#include "compiler/ordering/attributes.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

Value maskArgument(Builder &ir, const Object &mask, Value window) {
  if (mask.isNone())
    return {};
  const Value value = ir.registers(mask);
  if (!elementOf(value).isInteger(1))
    reject("a mask must be bool, but is {}", mask.describe());
  return ir.broadcast(value, shapeOf(window));
}

/// The value of a store or an atomic, as it lies in memory.
Value valueArgument(const Call &call, Value window) {
  Builder &ir = call.ir();
  const Value value = ir.registers(call[1], window.getType());
  if (const DType dtype = dtypeOf(window.getType()); dtypeOf(value.getType()) != dtype)
    reject("cannot store {0} in a tensor of {1}; convert it first, as in {1}(x)", call[1].describe(),
           nameOf(dtype));
  return ir.broadcast(ir.toMemory(value), shapeOf(window));
}

bool isCounter(Value window) { return elementOf(window).isInteger(32) && shapeOf(window).empty(); }

/// Which positions of a window name an element of its tensor.
Value insideOf(Builder &ir, WindowOp window) {
  Value inside = ir.registers(true);
  Shape shape(shapeOf(window).size(), 1);
  for (unsigned axis = 0, kept = 0; axis < window.getIndices().size();
       kept += window.extent(axis++) > 0 ? 1 : 0) {
    if (staysInside(window, axis))
      continue;
    const int64_t span = window.getSpans()[axis];
    const Value index = window.getIndices()[axis];
    const Value positions = span > 0 ? ir.registers(Group{Group::Span, {index, span}}) : index;
    const Value isFromStart = ir.binary(">=", positions, int64_t{0}),
                extent = ir.make<DimOp>(argumentOf(window), axis);
    Value isWithin = ir.binary("&", isFromStart, ir.binary("<", positions, extent));
    if (window.extent(axis) > 0) {
      Shape alongAxis = shape;
      alongAxis[kept] = window.extent(axis);
      isWithin = ir.reshape(isWithin, alongAxis);
    }
    inside = ir.binary("&", inside, isWithin);
  }
  return inside;
}

} // namespace

Combiner combinerOf(std::string_view name) {
  return name.ends_with("max") ? Combiner::Max : name.ends_with("min") ? Combiner::Min : Combiner::Add;
}

Value counterArgument(const Call &call, const Object &counter) {
  const Value window = call.ir().window(counter);
  if (!isCounter(window))
    reject("{} takes one element of a tensor of i32, but got {}", call.name, counter.describe());
  return window;
}

Object load(const Call &call) {
  Builder &ir = call.ir();
  const Value window = ir.window(call[0]), mask = maskArgument(ir, call[1], window);
  const Value loaded =
      ir.fromMemory(ir.make<LoadOp>(registersOf(shapeOf(window), elementOf(window)), window, mask));
  if (call[2].isNone())
    return loaded;
  const Value other = ir.registers(call[2], loaded.getType());
  if (elementOf(other) != elementOf(loaded))
    reject("other must have the tensor's dtype, {}, but is {}", nameOf(dtypeOf(loaded.getType())),
           call[2].describe());
  const Value inside = insideOf(ir, window.getDefiningOp<WindowOp>());
  const Value isRead = mask ? ir.binary("&", inside, mask) : inside;
  return ir.select(isRead, loaded, ir.broadcast(other, shapeOf(window)));
}

Object store(const Call &call) {
  Builder &ir = call.ir();
  const Value window = ir.window(call[0]), value = valueArgument(call, window);
  auto op = ir.make<StoreOp>(window, value, maskArgument(ir, call[2], window), call[4].truth("bulk"),
                             CombinerAttr());
  if (call[3].truth("unique"))
    op->setAttr(kUniqueAttr, ir.getUnitAttr());
  return {};
}

Object atomic(const Call &call) {
  Builder &ir = call.ir();
  const Value window = ir.window(call[0]);
  const Combiner combiner = combinerOf(call.name);
  if (isCounter(window) && call[2].isNone())
    return Value(ir.make<AtomicOp>(combiner, window, ir.scalar(call[1], DType::I32, "an atomic's value")));
  const Value value = valueArgument(call, window);
  ir.make<StoreOp>(window, value, maskArgument(ir, call[2], window), /*bulk=*/false,
                   CombinerAttr::get(ir.getContext(), combiner));
  return {};
}

} // namespace moejit::compiler
