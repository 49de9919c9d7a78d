// Whatever takes time or memory in proportion to its size is paid for in steps, so one limit bounds both.

#include "compiler/frontend/evaluator.h"

namespace moejit::compiler {
namespace {

constexpr int64_t kMaxSteps = 2'000'000;
constexpr int kMaxTupleDepth = 32;
constexpr int64_t kBytesPerStep = 4 * sizeof(Object);

/// Also bounds the stack of all that walks an object.
int64_t bytesOf(const Object &object, int depth = 0) {
  if (depth > kMaxTupleDepth)
    reject("tuples and records nest at most {} deep", kMaxTupleDepth);
  int64_t bytes = sizeof(Object);
  if (const auto *text = object.get<std::string>())
    bytes += std::ssize(*text);
  if (const auto *group = object.get<Group>())
    for (const Object &item : group->items)
      bytes += bytesOf(item, depth + 1);
  return bytes;
}

} // namespace

void Evaluator::spend(size_t count) {
  steps += static_cast<int64_t>(count);
  if (steps > kMaxSteps)
    reject("a template takes at most {} steps to unroll", kMaxSteps);
}

void Evaluator::spendOn(const Object &object) { spend(bytesOf(object) / kBytesPerStep); }

void Evaluator::spendOn(const Node &tree) {
  spend(1);
  for (const Node &child : tree.children)
    spendOn(child);
}

Scope Evaluator::copyOf(const Scope &scope) {
  spend(scope.size());
  for (const auto &entry : scope)
    spendOn(entry.second);
  return scope;
}

} // namespace moejit::compiler
