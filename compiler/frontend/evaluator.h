#pragma once

#include "compiler/frontend/builtins.h"
#include "compiler/template.h"

#include "llvm/ADT/StringMap.h"

#include <set>

namespace moejit::compiler {

/// Runs a template at compile time. What depends on run-time values is left behind as IR: calls are inlined,
/// constant branches are taken, and loops over tuples are unrolled.
class Evaluator {
public:
  Evaluator(const Template &source, const Parameters &parameters) : source(source), parameters(parameters) {}

  /// Runs the top level. Records the first requirement that fails.
  Declarations declare();
  /// Runs the top level, then the kernel. Throws TemplateError.
  mlir::OwningOpRef<mlir::ModuleOp> build(mlir::MLIRContext &context);

private:
  using Scope = llvm::StringMap<Object>;
  struct Frame {
    const Node *at = nullptr;
    Scope names;
    std::optional<Object> result;
    int runTimeDepth = 0; ///< How many run-time loops and branches are open.
  };
  struct Arguments {
    std::vector<Object> positional;
    std::vector<std::pair<std::string, Object>> keywords;
  };

  // evaluator.cpp: the top level and the kernel's head.
  template <typename Body>
  auto reporting(Body body);
  void moveTo(const Node &node);
  Object declaration(const std::string &name, const Node &call);
  void require(const Node &call);
  void define(const Node &definition);
  void addArgument(tile::KernelOp kernel, const Node &parameter, llvm::SmallVector<mlir::Attribute> &extents);
  void setOptions(tile::KernelOp kernel, const Node &decorator);

  // budget.cpp
  void spend(size_t count);
  void spendOn(const Object &object);
  void spendOn(const Node &tree);
  Scope copyOf(const Scope &scope);

  // statements.cpp
  void execute(const Node &statement);
  void assign(const Node &target, const Object &value);
  void loop(const Node &statement);
  void runTimeLoop(const Node &statement, const Group &range);
  void runTimeBranch(const Node &statement, mlir::Value condition);

  // expressions.cpp
  Object evaluate(const Node &node);
  Object valueOf(const Node &node);
  Object lookUp(const Node &name);
  Object operation(const Node &node);
  Object attribute(const Node &node);
  Object subscript(const Node &node);
  Object comprehension(const Node &node);
  Object call(const Node &node);
  Object callFunction(const Node &definition, const std::vector<Object> &arguments);
  Arguments evaluateAll(llvm::ArrayRef<Node> nodes);
  std::vector<Object> bind(const Node &definition, Arguments arguments);

  Frame &frame() { return frames.back(); }
  Builder &ir(std::string_view what) { return Call{what, {}, builder}.ir(); }

  const Template &source;
  const Parameters &parameters;
  /// The first holds the globals.
  std::vector<Frame> frames = std::vector<Frame>(1);
  Builder *builder = nullptr;
  const Node *kernelDefinition = nullptr;
  Declarations declarations;
  std::set<std::string, std::less<>> declared;
  int64_t steps = 0;
  int depth = 0;
};

} // namespace moejit::compiler
