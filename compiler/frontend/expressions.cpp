#include "compiler/frontend/evaluator.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

constexpr size_t kMaxCallDepth = 64;
constexpr int kMaxDepth = 500;
constexpr size_t kMaxItems = 4096;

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

Object Evaluator::lookUp(const Node &name) {
  for (const Scope *scope : {&frame().names, &frames[0].names})
    if (const auto found = scope->find(name.text); found != scope->end()) {
      if (found->second.items(Group::Unset))
        reject("{} has no value here: only a number or a tile in registers, set on every path, crosses a "
               "run-time loop or branch",
               name.text);
      return found->second;
    }
  const std::optional<Object> builtin = predefined(name.text);
  if (!builtin)
    reject("{} is not defined", name.text);
  return *builtin;
}

Object Evaluator::operation(const Node &node) {
  const Object left = evaluate(node[0]);
  if (node.kind == Node::Unary) {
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
  const Object object = evaluate(node[0]);
  const Value value = object.items(Group::Span) ? ir("a span").registers(object) : object.value();
  if (!value || isa<RingType>(value.getType()) || (node.text != "shape" && node.text != "dtype"))
    reject("{} has no attribute {}", object.describe(), node.text);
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
    const int64_t size = std::ssize(*items);
    const int64_t i = (indices.size() == 1 ? indices[0] : tupleOf(indices)).integer("an index into a tuple");
    if (i < -size || i >= size)
      reject("index {} is outside {}", i, object.describe());
    return (*items)[(i + size) % size];
  }
  const bool isTensor = object.value() && isa<GlobalType>(object.value().getType());
  if (!isTensor && !object.items(Group::Window))
    return ir("indexing").index(ir("indexing").tile(object, "what is indexed"), indices);

  Group window = isTensor ? Group{Group::Window, {object}} : *object.get<Group>();
  llvm::append_range(window.items, indices);
  if (const size_t rank = shapeOf(window.items[0].value()).size(); window.items.size() > rank + 1)
    reject("a tensor of {} axes cannot take {} indices", rank, window.items.size() - 1);
  return window;
}

Object Evaluator::comprehension(const Node &node) {
  const Object sequence = evaluate(node[1]);
  Scope outer = copyOf(frame().names);
  std::vector<Object> items;
  for (const Object &item : sequence.tuple("what a comprehension runs over (see unrolled)")) {
    assign(node[0], item);
    items.push_back(evaluate(node[2]));
  }
  frame().names = std::move(outer);
  return tupleOf(std::move(items));
}

Evaluator::Arguments Evaluator::evaluateAll(ArrayRef<Node> nodes) {
  Arguments arguments;
  for (const Node &node : nodes) {
    if (node.kind == Node::Keyword) {
      arguments.keywords.emplace_back(node.text, evaluate(node[0]));
    } else if (node.kind == Node::Starred) {
      const Object sequence = evaluate(node[0]);
      llvm::append_range(arguments.positional, sequence.tuple("what * unpacks"));
    } else {
      arguments.positional.push_back(evaluate(node));
    }
    if (arguments.positional.size() > kMaxItems)
      reject("a call or tuple has at most {} items", kMaxItems);
  }
  return arguments;
}

std::vector<Object> Evaluator::bind(const Node &definition, Arguments arguments) {
  ArrayRef<Object> positional = arguments.positional;
  spend(definition[0].children.size());
  std::vector<Object> bound;
  for (const Node &parameter : definition[0].children) {
    const auto keyword =
        llvm::find_if(arguments.keywords, [&](auto &entry) { return entry.first == parameter.text; });
    if (parameter.text[0] == '*') {
      bound.push_back(tupleOf(std::exchange(positional, {}).vec()));
    } else if (!positional.empty()) {
      bound.push_back(positional.consume_front());
    } else if (keyword != arguments.keywords.end()) {
      bound.push_back(keyword->second);
      arguments.keywords.erase(keyword);
    } else if (parameter[1].kind != Node::Absent) {
      frames.emplace_back();
      bound.push_back(evaluate(parameter[1]));
      frames.pop_back();
    } else {
      reject("{} needs its argument {}", definition.text, parameter.text);
    }
  }
  if (!positional.empty())
    reject("{} takes {} arguments, but got {}", definition.text, bound.size(), arguments.positional.size());
  if (!arguments.keywords.empty())
    reject("{} has no argument {}, or got it twice", definition.text, arguments.keywords[0].first);
  return bound;
}

Object Evaluator::call(const Node &node) {
  const Object callee = evaluate(node[0]);
  Arguments arguments = evaluateAll(ArrayRef(node.children).drop_front());
  moveTo(node);
  if (const auto *dtype = callee.get<DType>()) {
    if (arguments.positional.size() != 1 || !arguments.keywords.empty())
      reject("{} converts one value", nameOf(*dtype));
    return ir(nameOf(*dtype)).convert(arguments.positional[0], *dtype);
  }
  const auto *builtin = callee.get<const Builtin *>();
  if (!builtin && !callee.get<const Node *>())
    reject("{} cannot be called", callee.describe());
  const Node &definition = builtin ? (*builtin)->definition() : **callee.get<const Node *>();
  const std::vector<Object> bound = bind(definition, std::move(arguments));
  // Defaults and bodies move the builder's location, which stays put while the line does.
  auto comeBack = [&] {
    frame().at = nullptr;
    moveTo(node);
  };
  comeBack();
  Object result =
      builtin ? (*builtin)->run({definition.text, bound, builder}) : callFunction(definition, bound);
  comeBack();
  return result;
}

Object Evaluator::callFunction(const Node &definition, const std::vector<Object> &arguments) {
  if (frames.size() > kMaxCallDepth)
    reject("calls nest at most {} deep", kMaxCallDepth);
  frames.emplace_back();
  for (auto [parameter, argument] : llvm::zip(definition[0].children, arguments))
    frame().names[StringRef(parameter.text).ltrim('*')] = argument;
  execute(definition[1]);
  Object result = frame().result.value_or(Object());
  frames.pop_back();
  return result;
}

} // namespace moejit::compiler
