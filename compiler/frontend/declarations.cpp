// What a top level declares: parameters, requirements, exports, functions and records.

#include "compiler/frontend/evaluator.h"

#include "llvm/ADT/StringSet.h"

#include <fmt/ranges.h>

namespace moejit::compiler {
namespace {

using llvm::ArrayRef;

constexpr size_t kMaxChoices = 256;

/// Such as "layer.H". Empty for anything but names with dots between them.
std::string dottedName(const Node &node) {
  if (node.kind != Node::Attribute)
    return node.kind == Node::Name ? node.text : "";
  const std::string owner = dottedName(node[0]);
  return owner.empty() ? "" : owner + "." + node.text;
}

void collectNames(const Node &node, std::vector<const Node *> &names) {
  if (!dottedName(node).empty())
    names.push_back(&node);
  for (const Node &child : node.children)
    collectNames(child, names);
}

bool isDecorated(const Node &definition, std::string_view decorator) {
  return definition[2].kind == Node::Name && definition[2].text == decorator;
}

} // namespace

bool Evaluator::calls(const Node &node, std::string_view builtin) {
  if (node.kind != Node::Call || node[0].text != builtin || dottedName(node[0]).empty())
    return false;
  const Object *found = find(node[0].kind == Node::Name ? node[0] : node[0][0]);
  if (node[0].kind == Node::Name)
    return !found || found->get<const Builtin *>();
  return found && found->get<Module *>() && *found->get<Module *>() == &prelude;
}

Object Evaluator::declaration(const std::string &name, const Node &call) {
  if (call[0].text == "extent") {
    if (call.children.size() > 1)
      reject("extent takes no argument");
    return name;
  }
  const Arguments arguments = evaluateAll(ArrayRef(call.children).drop_front());
  const bool tunable = call[0].text == "tunable";
  if (tunable && arguments.positional.size() > kMaxChoices)
    reject("tunable takes at most {} choices", kMaxChoices);
  spend(arguments.positional.size());
  std::vector<Constant> choices;
  for (const Object &argument : arguments.positional) {
    const std::optional<Constant> choice = argument.constant();
    if (!choice)
      reject("{} takes constants, but got {}", call[0].text, argument.describe());
    if (!llvm::is_contained(choices, *choice))
      choices.push_back(*choice);
  }
  if (!arguments.keywords.empty() || (tunable ? choices.empty() : choices.size() > 1))
    reject("{}", tunable ? "tunable takes one or more choices" : "parameter takes at most a default");
  // A file that is both included and imported runs twice, and must then declare the same.
  const Declared now{&call, frame().module, choices};
  const auto [before, isNew] = declared.try_emplace(name, now);
  if (!isNew && (before->second.call != &call || before->second.module == now.module ||
                 before->second.choices != choices))
    reject("{} is declared twice", name);
  if (tunable && isNew)
    declarations.tunables.push_back({name, choices});

  const auto given = parameters.find(name);
  if (given == parameters.end() && choices.empty())
    reject("the parameter {} has no default and was not given", name);
  if (given != parameters.end() && tunable && !llvm::is_contained(choices, given->second))
    throw Violation(fmt::format("{} must be one of {}, but is {}", name,
                                fmt::join(llvm::map_to_vector(choices, toString), ", "),
                                toString(given->second)));
  return Object::of(given == parameters.end() ? choices[0] : given->second);
}

std::string Evaluator::quoteConstants(const Node &condition) {
  std::vector<const Node *> names;
  collectNames(condition, names);
  llvm::StringSet<> quoted;
  std::vector<std::string> values;
  for (const Node *name : names)
    if (const Object *value = find(*name);
        value && value->constant() && quoted.insert(dottedName(*name)).second)
      values.push_back(fmt::format("{} = {}", dottedName(*name), value->describe()));
  return values.empty() ? "" : fmt::format(" ({})", fmt::join(values, ", "));
}

void Evaluator::require(const Node &call) {
  const Arguments arguments = evaluateAll(ArrayRef(call.children).drop_front());
  if (arguments.positional.size() != 2 || !arguments.positional[1].get<std::string>() ||
      !arguments.keywords.empty())
    reject("require takes a condition and a string that states the rule");
  if (arguments.positional[0].truth("a requirement"))
    return;
  // Only the first is reported.
  if (!declarations.violation.empty())
    throw Violation("");
  const std::string values = quoteConstants(call[1]);
  moveTo(call);
  throw Violation(*arguments.positional[1].get<std::string>() + values);
}

void Evaluator::assertion(const Node &statement) {
  const Object condition = evaluate(statement[0]);
  std::string message = "this assertion fails";
  if (statement[1].kind != Node::Absent) {
    const Object text = evaluate(statement[1]);
    if (!text.get<std::string>())
      reject("an assertion's message must be a string, but is {}", text.describe());
    message = *text.get<std::string>();
  }
  moveTo(statement);
  if (condition.value())
    builder->make<tile::AssertOp>(builder->convert(condition, DType::Bool), message);
  else if (!condition.truth("an assertion"))
    reject("{}{}", message, quoteConstants(statement[0]));
}

void Evaluator::exportConstants(const Node &call) {
  const Arguments arguments = evaluateAll(ArrayRef(call.children).drop_front());
  if (!frame().atTopLevel || !arguments.positional.empty())
    reject("export stands at the top level, and takes its constants by name");
  for (const auto &[name, value] : arguments.keywords) {
    const std::optional<Constant> constant = value.constant();
    if (!constant)
      reject("export takes a bool, number, string or dtype, but {} is {}", name, value.describe());
    if (const auto [known, isNew] = declarations.exports.emplace(name, *constant);
        !isNew && known->second != *constant)
      reject("{} is exported as both {} and {}", name, toString(known->second), value.describe());
  }
}

void Evaluator::checkRecord(const Node &definition) {
  if (!isDecorated(definition, "record"))
    reject("a class must be marked @record");
  llvm::StringSet<> members;
  for (const Node &member : llvm::concat<const Node>(definition[0].children, definition[1].children)) {
    moveTo(member);
    if (!members.insert(member.text).second)
      reject("{} has two members named {}", definition.text, member.text);
    if (member.kind == Node::Parameter)
      continue;
    if (member.kind != Node::Def || (member[2].kind != Node::Absent && !isDecorated(member, "property")))
      reject("a method is a def, whose only decorator is @property");
    if (member[0].children.empty())
      reject("the method {} needs a first parameter, self", member.text);
  }
}

void Evaluator::define(const Node &definition) {
  const bool isClass = definition.kind == Node::Class;
  if (!frame().atTopLevel)
    reject("a {} can be defined only at the top level", isClass ? "record" : "function");
  const Node &decorator = definition[2];
  if (isClass) {
    checkRecord(definition);
  } else if (decorator.kind != Node::Absent) {
    if (dottedName(decorator.kind == Node::Call ? decorator[0] : decorator) != "kernel")
      reject("the only decorator is @kernel");
    // An imported module's kernel is no entry point here, but a function like any other.
    if (frame().module->name == source.file()) {
      if (kernelDefinition)
        reject("a template has one @kernel, and {} is the first", kernelDefinition->text);
      kernelDefinition = &definition;
      return;
    }
  }
  names()[definition.text] = Definition{&definition, frame().module};
}

} // namespace moejit::compiler
