#include "compiler/frontend/evaluator.h"
#include "compiler/frontend/hints.h"
#include "compiler/frontend/slices.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

constexpr int kMaxDepth = 500;

Object number(const std::string &text) {
  std::string digits = text;
  std::erase(digits, '_');
  int64_t integer = 0;
  double real = 0;
  if (!StringRef(digits).getAsInteger(digits.starts_with("0x") || digits.starts_with("0b") ? 0 : 10, integer))
    return integer;
  if (digits.find_first_of(".eE") == std::string::npos || !llvm::to_float(digits, real))
    reject("{} is not a number of at most 64 bits", text);
  return real;
}

/// A record's field or a module's name, else null.
const Object *storedIn(const Object &owner, const std::string &name) {
  if (const auto *module = owner.get<Module *>()) {
    const auto found = (*module)->names.find(name);
    return found == (*module)->names.end() ? nullptr : &found->second;
  }
  if (const Definition *type = owner.recordClass())
    for (auto [field, value] : llvm::zip((*type->node)[0].children, owner.parts()))
      if (field.text == name)
        return &value;
  return nullptr;
}

} // namespace

Object Evaluator::evaluate(const Node &node) {
  moveTo(node);
  const llvm::scope_exit leave([&] { --depth; });
  if (++depth > kMaxDepth)
    reject("blocks, expressions and calls nest at most {} deep", kMaxDepth);
  Object value = valueOf(node);
  spendOn(value);
  return value;
}

Object Evaluator::valueOf(const Node &node) {
  switch (node.kind) {
  case Node::Number:
    return number(node.text);
  case Node::String:
    return node.text;
  case Node::Name:
    return lookUp(node);
  case Node::Colon:
    return Group{Group::Whole, {}};
  case Node::Slice: {
    Group slice{Group::Slice, {}};
    for (const Node &bound : node.children)
      slice.items.push_back(bound.kind == Node::Absent ? Object() : evaluate(bound));
    return slice;
  }
  case Node::Unary:
  case Node::Binary:
    return operation(node);
  case Node::Conditional:
    return evaluate(node[evaluate(node[0]).truth("the condition of 'a if c else b' (see where)") ? 1 : 2]);
  case Node::Call:
    return call(node);
  case Node::Subscript:
    return subscript(node);
  case Node::Attribute:
    return attribute(node);
  case Node::Tuple:
    return tupleOf(evaluateAll(node.children).positional);
  case Node::Comprehension:
    return comprehension(node);
  default:
    reject("* unpacks only inside a call, an index or a tuple");
  }
}

const Object *Evaluator::find(const Node &path) {
  if (path.kind == Node::Attribute) {
    const Object *owner = find(path[0]);
    return owner ? storedIn(*owner, path.text) : nullptr;
  }
  if (path.kind == Node::Name)
    for (const Scope *scope : {&frame().locals, &frame().module->names, &prelude.names})
      if (const auto found = scope->find(path.text); found != scope->end())
        return &found->second;
  return nullptr;
}

Object Evaluator::lookUp(const Node &name) {
  if (const Object *found = find(name)) {
    if (found->items(Group::Unset))
      reject("{} has no value here: only a number or a tile in registers, set on every path, crosses a "
             "run-time loop or branch",
             name.text);
    return *found;
  }
  const std::optional<Object> builtin = predefined(name.text);
  if (!builtin)
    reject("{} is not defined{}", name.text,
           hintForName(name.text, {&frame().locals, &frame().module->names, &prelude.names},
                       /*andBuiltins=*/true));
  return *builtin;
}

Object Evaluator::memberOf(const Module &module, const std::string &name, std::string_view purpose) {
  if (const auto found = module.names.find(name); found != module.names.end())
    return found->second;
  const bool isLanguage = &module == &prelude;
  const std::optional<Object> builtin = isLanguage ? predefined(name) : std::nullopt;
  if (!builtin)
    reject("{} has no {}{}", module.name, purpose, hintForName(name, {&module.names}, isLanguage));
  return *builtin;
}

Object Evaluator::operation(const Node &node) {
  const Object left = evaluate(node[0]);
  if (node.kind == Node::Unary) {
    moveTo(node);
    if (left.value() || left.items(Group::Span))
      return ir(node.text).unary(node.text, left);
    if (node.text == "not")
      return !left.truth("the operand of not");
    if (!left.isNumber() || (node.text == "~" && left.get<double>()))
      reject("{} cannot take {}", node.text, left.describe());
    return foldBinary(node.text == "-" ? "*" : "^", left, int64_t{-1});
  }
  if (node.text == "and" || node.text == "or")
    return left.truth("the left side of 'and' or 'or' (see & and |)") == (node.text == "or")
               ? left
               : evaluate(node[1]);
  const std::array operands{left, evaluate(node[1])};
  moveTo(node);
  return applyBinary({node.text, operands, builder});
}

Object Evaluator::attribute(const Node &node) {
  if (const Object *found = find(node)) // This spares a copy of the whole record.
    return *found;
  const Object object = evaluate(node[0]);
  if (const Object *stored = storedIn(object, node.text))
    return *stored;
  if (object.recordClass())
    return method(object, node);
  moveTo(node);
  if (const auto *module = object.get<Module *>())
    return memberOf(**module, node.text, "attribute " + node.text);
  if (node.text == "T")
    return ir("T").transpose(object);
  const Value value = object.items(Group::Span) ? ir("a span").registers(object) : object.value();
  if (!value || isa<RingType>(value.getType()) || (node.text != "shape" && node.text != "dtype"))
    reject("{} has no attribute {}{}", object.describe(), node.text, hintForAttribute(node.text));
  if (node.text == "dtype")
    return dtypeOf(value.getType());
  std::vector<Object> extents;
  for (auto [axis, extent] : llvm::enumerate(shapeOf(value)))
    extents.push_back(ShapedType::isDynamic(extent)
                          ? Object(Value(builder->make<DimOp>(argumentOf(value), axis)))
                          : extent);
  return tupleOf(std::move(extents));
}

Object Evaluator::subscript(const Node &node) {
  const Object object = evaluate(node[0]);
  std::vector<Object> indices = evaluateAll(ArrayRef(node.children).drop_front()).positional;
  moveTo(node);
  if (object.items(Group::TensorType))
    return Group{Group::TensorType, std::move(indices)};
  if (const auto *items = object.items(Group::Tuple)) {
    if (indices.size() == 1 && (indices[0].items(Group::Slice) || indices[0].items(Group::Whole)))
      return tupleOf(sliceOfTuple(*items, indices[0]));
    const int64_t size = std::ssize(*items);
    const int64_t i = (indices.size() == 1 ? indices[0] : tupleOf(indices)).integer("an index into a tuple");
    if (i < -size || i >= size)
      reject("index {} is outside {}", i, object.describe());
    return (*items)[(i + size) % size];
  }
  const bool isTensor = object.value() && isa<GlobalType>(object.value().getType());
  if (!isTensor && !object.items(Group::Window)) {
    const Value tile = ir("indexing").tile(object, "what is indexed");
    replaceSlices(*builder, tile, indices);
    return builder->index(tile, indices);
  }

  Group window = isTensor ? Group{Group::Window, {object}} : *object.get<Group>();
  llvm::append_range(window.items, indices);
  if (const size_t rank = shapeOf(window.items[0].value()).size(); window.items.size() > rank + 1)
    reject("a tensor of {} axes cannot take {} indices", rank, window.items.size() - 1);
  replaceSlices(*builder, window.items[0].value(), MutableArrayRef(window.items).drop_front());
  return window;
}

Object Evaluator::comprehension(const Node &node) {
  const Object sequence = evaluate(node[1]);
  Scope outer = copyOf(frame().locals);
  // Even at the top level, the targets are the comprehension's own.
  const bool atTopLevel = std::exchange(frame().atTopLevel, false);
  std::vector<Object> items;
  for (const Object &item : sequence.tuple("what a comprehension runs over (see unrolled)")) {
    assign(node[0], item);
    items.push_back(evaluate(node[2]));
  }
  frame().locals = std::move(outer);
  frame().atTopLevel = atTopLevel;
  return tupleOf(std::move(items));
}

} // namespace moejit::compiler
