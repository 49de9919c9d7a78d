#include "compiler/frontend/evaluator.h"

#include <fmt/ranges.h>

namespace moejit::compiler {
namespace {

using llvm::ArrayRef;

constexpr size_t kMaxCallDepth = 64;
constexpr size_t kMaxItems = 4096;

} // namespace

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

std::vector<Object> Evaluator::bind(const Definition &callee, Arguments arguments) {
  const Node &definition = *callee.node;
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
      if (frames.size() > kMaxCallDepth)
        reject("calls nest at most {} deep", kMaxCallDepth);
      frames.emplace_back(callee.module);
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
  const auto *method = callee.items(Group::Method);
  if (method)
    arguments.positional.insert(arguments.positional.begin(), method->back());
  return call(method ? method->front() : callee, std::move(arguments), node);
}

Object Evaluator::call(const Object &callee, Arguments arguments, const Node &site) {
  const auto *builtin = callee.get<const Builtin *>();
  if (!builtin && !callee.get<Definition>())
    reject("{} cannot be called", callee.describe());
  const Definition definition =
      builtin ? Definition{&(*builtin)->definition(), &prelude} : *callee.get<Definition>();
  decltype(Arguments::keywords) anyKeywords;
  if (builtin && (*builtin)->takesAnyKeyword)
    anyKeywords.swap(arguments.keywords);
  std::vector<Object> bound = bind(definition, std::move(arguments));
  moveTo(site); // Defaults and bodies move the builder's location.
  if (definition.node->kind == Node::Class) {
    bound.insert(bound.begin(), definition);
    return Group{Group::Record, std::move(bound)};
  }
  Object result = builtin ? (*builtin)->run({definition.node->text, bound, builder, anyKeywords, print})
                          : callFunction(definition, std::move(bound));
  moveTo(site);
  return result;
}

Object Evaluator::callFunction(const Definition &function, std::vector<Object> arguments) {
  if (frames.size() > kMaxCallDepth)
    reject("calls nest at most {} deep", kMaxCallDepth);
  const Node &definition = *function.node;
  frames.emplace_back(function.module);
  for (auto [parameter, argument] : llvm::zip(definition[0].children, arguments))
    names()[llvm::StringRef(parameter.text).ltrim('*')] = std::move(argument);
  execute(definition[1]);
  Object result = std::move(frame().result).value_or(Object());
  frames.pop_back();
  return result;
}

Object Evaluator::method(const Object &record, const Node &attribute) {
  moveTo(attribute);
  const Definition type = *record.recordClass();
  const std::vector<Node> &fields = (*type.node)[0].children, &methods = (*type.node)[1].children;
  const auto found = std::ranges::find(methods, attribute.text, &Node::text);
  if (found == methods.end()) {
    std::vector<std::string_view> members;
    for (const Node &member : llvm::concat<const Node>(fields, methods))
      members.emplace_back(member.text);
    reject("{} has no attribute {}; it has: {}", record.describe(), attribute.text, fmt::join(members, ", "));
  }
  const Definition function{&*found, type.module};
  const bool isProperty = (*found)[2].kind != Node::Absent;
  return isProperty ? call(function, {{record}, {}}, attribute) : Group{Group::Method, {function, record}};
}

} // namespace moejit::compiler
