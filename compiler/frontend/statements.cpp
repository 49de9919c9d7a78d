#include "compiler/frontend/evaluator.h"

#include "llvm/ADT/ScopeExit.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

using Names = std::set<std::string>;

constexpr std::string_view kWhileCondition = "the condition of a while";

void collectTargets(const Node &target, Names &found) {
  if (target.kind == Node::Name)
    found.insert(target.text);
  for (const Node &child : target.children)
    collectTargets(child, found);
}

void collectAssigned(const Node &statement, Names &found) {
  if (statement.kind == Node::Assign)
    for (const Node &target : llvm::drop_end(statement.children))
      collectTargets(target, found);
  if (statement.kind == Node::For)
    collectTargets(statement[0], found);
  for (const Node &child : statement.children)
    collectAssigned(child, found);
}

Object unset() { return Group{Group::Unset, {}}; }

/// Whether control flow can pass the object on: numbers, tiles in registers, and tuples and records of those.
/// A record's field may also be None.
bool isCarried(const Object &object) {
  if (object.items(Group::Tuple) || object.recordClass())
    return llvm::all_of(object.parts(), [&](const Object &part) {
      return isCarried(part) || (part.isNone() && object.recordClass());
    });
  const Value value = object.value();
  return object.isNumber() || (value && (inRegisters(value) || value.getType().isIntOrFloat()));
}

/// Null for anything but a record.
const Node *classOf(const Object &object) {
  return object.recordClass() ? object.recordClass()->node : nullptr;
}

/// Whether two objects have records of the same classes, with the same fields None, in the same places.
bool haveSameRecords(const Object &a, const Object &b) {
  return classOf(a) == classOf(b) && a.isNone() == b.isNone() &&
         llvm::all_of(llvm::zip(a.parts(), b.parts()),
                      [](const auto &pair) { return std::apply(haveSameRecords, pair); });
}

void flatten(const Object &object, std::vector<Object> &leaves) {
  if (object.items(Group::Tuple) || object.recordClass())
    for (const Object &part : object.parts())
      flatten(part, leaves);
  else if (!object.isNone())
    leaves.push_back(object);
}

/// An object shaped like `pattern`, whose leaves are taken from the front of `values`.
Object unflatten(const Object &pattern, ValueRange &values) {
  if (pattern.get<Group>())
    return pattern.withParts([&](const Object &part) { return unflatten(part, values); });
  if (pattern.isNone())
    return pattern;
  const Value first = values.front();
  values = values.drop_front();
  return first;
}

/// Appends the values of `object`, which must have the types of `like`, the name's value on another path.
void carry(Builder &ir, const std::string &name, const Object &object, const Object &like,
           SmallVector<Value> &values) {
  if (const Node *type = classOf(object);
      type && type == classOf(like)) { // So that an error names the field.
    for (auto [field, own, other] : llvm::zip((*type)[0].children, object.parts(), like.parts()))
      if (!own.isNone() || !other.isNone())
        carry(ir, name + "." + field.text, own, other, values);
    return;
  }
  std::vector<Object> leaves, others;
  flatten(object, leaves);
  flatten(like, others);
  bool alike = leaves.size() == others.size() && isCarried(object) && haveSameRecords(object, like);
  for (size_t i = 0; alike && i < leaves.size(); ++i) {
    const Value other = others[i].value();
    values.push_back(ir.registers(leaves[i], other ? other.getType() : Type()));
    alike =
        other ? values.back().getType() == other.getType()
              : !inRegisters(values.back()) && (leaves[i].value() || leaves[i].index() == others[i].index());
  }
  if (!alike)
    reject("{} must keep its type across a run-time loop or branch, but is {} on one path and {} on another",
           name, like.describe(), object.describe());
}

} // namespace

void Evaluator::execute(const Node &statement) {
  moveTo(statement);
  switch (statement.kind) {
  case Node::Block: {
    // Every block is entered by way of an expression, which checks the depth.
    ++depth;
    const llvm::scope_exit leave([&] { --depth; });
    for (size_t i = 0; i < statement.children.size() && !frame().result; ++i)
      execute(statement[i]);
    return;
  }
  case Node::Assign: {
    const Node &right = statement.children.back();
    const bool declares = calls(right, "parameter") || calls(right, "tunable") || calls(right, "extent");
    if (declares && (!frame().atTopLevel || statement[0].kind != Node::Name))
      reject("{} must be assigned to one name, at the top level", right[0].text);
    const Object value = declares ? declaration(statement[0].text, right) : evaluate(right);
    for (const Node &target : llvm::drop_end(statement.children))
      assign(target, value);
    return;
  }
  case Node::If: {
    const Object condition = evaluate(statement[0]);
    moveTo(statement);
    if (condition.value())
      runTimeBranch(statement, builder->scalar(condition, DType::Bool, "a branch's condition"));
    else
      execute(statement[condition.truth("a branch's condition") ? 1 : 2]);
    return;
  }
  case Node::String: // A docstring.
    return;
  case Node::For:
    loop(statement);
    return;
  case Node::While:
    whileLoop(statement);
    return;
  case Node::Assert:
    assertion(statement);
    return;
  case Node::Return: {
    if (frame().atTopLevel || frame().runTimeDepth > 0)
      reject("return must stand in a function, outside every run-time loop and branch");
    Object result = evaluate(statement[0]);
    frame().result = std::move(result);
    return;
  }
  case Node::Def:
  case Node::Class:
    define(statement);
    return;
  case Node::Include:
  case Node::Import:
  case Node::ImportFrom:
    reject("an import must stand at the top level, outside every branch");
  default:
    if (calls(statement, "require"))
      require(statement);
    else if (calls(statement, "export"))
      exportConstants(statement);
    else
      evaluate(statement);
  }
}

void Evaluator::assign(const Node &target, const Object &value) {
  spend(1);
  if (target.kind == Node::Name) {
    spendOn(value);
    names()[target.text] = value;
    return;
  }
  if (target.kind == Node::Attribute)
    reject("{} cannot be assigned to: records, modules and target are read-only", target.text);
  if (target.kind != Node::Tuple)
    reject("only names can be assigned to; tiles are immutable, and store() writes to a tensor");
  const std::vector<Object> &items = value.tuple("what is unpacked");
  if (items.size() != target.children.size())
    reject("cannot unpack {} values into {} names", items.size(), target.children.size());
  for (auto [child, item] : llvm::zip(target.children, items))
    assign(child, item);
}

void Evaluator::loop(const Node &statement) {
  const Object sequence = evaluate(statement[1]);
  if (sequence.items(Group::Range) || sequence.items(Group::Persistent)) {
    runTimeLoop(statement, *sequence.get<Group>());
    return;
  }
  for (const Object &item : sequence.tuple("what a loop runs over, if not a range,")) {
    if (frame().result)
      return;
    assign(statement[0], item);
    execute(statement[2]);
  }
}

void Evaluator::whileLoop(const Node &statement) {
  while (!frame().result) {
    const Object condition = evaluate(statement[0]);
    moveTo(statement);
    if (condition.value()) {
      runTimeLoop(statement, {Group::Range, {int64_t{0}, int64_t{INT32_MAX}, int64_t{1}}},
                  builder->scalar(condition, DType::Bool, kWhileCondition));
      return;
    }
    if (!condition.truth(kWhileCondition))
      return;
    execute(statement[1]);
  }
}

void Evaluator::runTimeLoop(const Node &statement, const Group &range, Value condition) {
  moveTo(statement);
  Builder &ir = this->ir("a loop over a range");
  const auto bounds = llvm::map_to_vector(
      range.items, [&](const Object &bound) { return ir.scalar(bound, DType::I32, "a loop's bound"); });

  spendOn(statement);
  Names assigned, counters;
  collectAssigned(statement, assigned);
  std::map<std::string, Object> carried;
  SmallVector<Value> initial, yielded;
  if (condition)
    initial.push_back(condition);
  else
    collectTargets(statement[0], counters);
  for (const std::string &name : assigned) {
    const Object before = std::exchange(names()[name], unset());
    spendOn(before);
    if (isCarried(before) && !counters.contains(name)) {
      carried[name] = before;
      carry(ir, name, before, before, initial);
    }
  }
  auto rebind = [&](ValueRange values) {
    values = values.drop_front(condition ? 1 : 0);
    for (auto &[name, object] : carried)
      names()[name] = object = unflatten(object, values);
  };

  auto loop = scf::ForOp::create(ir, bounds[0], bounds[1], bounds[2], initial, [](auto &&...) {});
  if (condition || range.kind == Group::Persistent)
    loop->setAttr(condition ? kWhileAttr : kPersistentAttr, ir.getUnitAttr());
  ir.setInsertionPointToStart(loop.getBody());
  rebind(loop.getRegionIterArgs());
  if (!condition)
    assign(statement[0], loop.getInductionVar());
  ++frame().runTimeDepth;
  execute(statement.children.back());
  if (condition)
    yielded.push_back(ir.scalar(evaluate(statement[0]), DType::Bool, kWhileCondition));
  --frame().runTimeDepth;

  moveTo(statement);
  for (const auto &[name, before] : carried)
    carry(ir, name, names()[name], before, yielded);
  scf::YieldOp::create(ir, yielded);
  ir.setInsertionPointAfter(loop);
  for (const std::string &name : assigned)
    names()[name] = unset();
  rebind(loop.getResults());
}

void Evaluator::runTimeBranch(const Node &statement, Value condition) {
  Builder &ir = *builder;
  // The result types are known only after both arms, so they are built in a draft.
  auto draft = scf::IfOp::create(ir, TypeRange(), condition, /*addThenBlock=*/true, /*addElseBlock=*/true);
  const Scope before = copyOf(names());
  std::array<Scope, 2> after;
  ++frame().runTimeDepth;
  for (const unsigned arm : {0, 1}) {
    ir.setInsertionPointToEnd(&draft->getRegion(arm).front());
    execute(statement[arm + 1]);
    after.at(arm) = std::exchange(names(), copyOf(before));
  }
  --frame().runTimeDepth;

  moveTo(statement);
  spendOn(statement);
  Names assigned;
  collectAssigned(statement, assigned);
  std::map<std::string, Object> merged;
  std::array<SmallVector<Value>, 2> yielded;
  for (const std::string &name : assigned) {
    const std::array values{after[0].lookup(name), after[1].lookup(name)};
    const bool agreed = values[0].constant() && values[0].constant() == values[1].constant();
    names()[name] = agreed ? values[0] : unset();
    if (agreed || !llvm::all_of(values, isCarried))
      continue;
    merged[name] = values[0];
    for (const unsigned arm : {0, 1}) {
      ir.setInsertionPointToEnd(&draft->getRegion(arm).front());
      carry(ir, name, values.at(arm), values.at(1 - arm), yielded.at(arm));
    }
  }

  ir.setInsertionPointAfter(draft);
  auto branch = scf::IfOp::create(ir, ValueRange(yielded[0]).getTypes(), condition, false, false);
  for (const unsigned arm : {0, 1}) {
    branch->getRegion(arm).takeBody(draft->getRegion(arm));
    ir.setInsertionPointToEnd(&branch->getRegion(arm).front());
    scf::YieldOp::create(ir, yielded.at(arm));
  }
  draft.erase();
  ir.setInsertionPointAfter(branch);
  ValueRange results = branch.getResults();
  for (const auto &[name, pattern] : merged)
    names()[name] = unflatten(pattern, results);
}

} // namespace moejit::compiler
