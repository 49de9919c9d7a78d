#pragma once

#include "compiler/frontend/builtins.h"
#include "compiler/template.h"

#include <deque>
#include <set>

namespace moejit::compiler {

/// Runs a template at compile time. What depends on run-time values is left behind as IR: calls are inlined,
/// constant branches are taken, and loops over tuples are unrolled.
class Evaluator {
public:
  Evaluator(const Template &source, const Parameters &parameters, const Target &target, Printer print = {})
      : source(source), parameters(parameters), target(target), print(std::move(print)) {}

  /// Runs the top level. Records the first requirement that fails.
  Declarations declare();
  /// Runs the top level, then the kernel. Throws TemplateError.
  mlir::OwningOpRef<mlir::ModuleOp> build(mlir::MLIRContext &context);

private:
  /// A file's top level, or a call.
  struct Frame {
    explicit Frame(Module *module) : module(module) {}

    Module *module;
    bool atTopLevel = false; ///< Whether assignments go to the module's names.
    const Node *at = nullptr;
    mlir::LocationAttr callers; ///< Of the frames around it, once an op has needed that.
    Scope locals;
    std::optional<Object> result;
    int runTimeDepth = 0; ///< How many run-time loops and branches are open.
  };
  struct Arguments {
    std::vector<Object> positional;
    std::vector<std::pair<std::string, Object>> keywords;
  };

  /// A `parameter` or a `tunable`.
  struct Declared {
    const Node *call;
    const Module *module;
    std::vector<Constant> choices;
  };
  /// A requirement that does not hold. It ends a statement of the top level without being a mistake.
  struct Violation : Rejection {
    using Rejection::Rejection;
  };

  // evaluator.cpp
  template <typename Body>
  auto reporting(Body body);
  void moveTo(const Node &node);
  mlir::Location locationOf(size_t frame);

  // modules.cpp
  void runTopLevel();
  Module &moduleOf(const std::string &file);
  void runModule(Module &module, const std::string &file);
  /// Runs a file in the current module, unless it has run there.
  void include(const std::string &file);
  void import(const Node &statement);
  void bindModule(llvm::ArrayRef<Node> dottedName, Module &module);

  // declarations.cpp
  /// Whether a node calls a builtin that the evaluator runs itself, such as `require`.
  bool calls(const Node &node, std::string_view builtin);
  Object declaration(const std::string &name, const Node &call);
  /// Such as " (N = 3, layer.H = 8)", for the constants that a condition names.
  std::string quoteConstants(const Node &condition);
  void require(const Node &call);
  void assertion(const Node &statement);
  void exportConstants(const Node &call);
  void checkRecord(const Node &definition);
  void define(const Node &definition);

  // kernel_head.cpp
  /// Makes the kernel's op with its arguments, and leaves the builder inside it.
  void openKernel(const Node &definition);
  void setOptions(tile::KernelOp kernel, const Node &decorator);
  Object addArgument(tile::KernelOp kernel, const Node &parameter, const std::string &name);
  Object addRecordArgument(tile::KernelOp kernel, const Definition &type, const std::string &name);

  // budget.cpp
  void spend(size_t count);
  void spendOn(const Object &object);
  void spendOn(const Node &tree);
  Scope copyOf(const Scope &scope);

  // statements.cpp
  void execute(const Node &statement);
  void assign(const Node &target, const Object &value);
  void loop(const Node &statement);
  void whileLoop(const Node &statement);
  /// With `condition`, the loop is a `while`, and that is its condition before the first iteration.
  void runTimeLoop(const Node &statement, const Group &range, mlir::Value condition = {});
  void runTimeBranch(const Node &statement, mlir::Value condition);

  // expressions.cpp
  Object evaluate(const Node &node);
  Object valueOf(const Node &node);
  /// What a name such as `a` or `a.b.c` holds, if finding it needs no call. Else null.
  const Object *find(const Node &path);
  Object lookUp(const Node &name);
  /// Rejects a name that the module lacks.
  Object memberOf(const Module &module, const std::string &name, std::string_view purpose);
  Object operation(const Node &node);
  Object attribute(const Node &node);
  Object subscript(const Node &node);
  Object comprehension(const Node &node);

  // calls.cpp
  Arguments evaluateAll(llvm::ArrayRef<Node> nodes);
  std::vector<Object> bind(const Definition &callee, Arguments arguments);
  Object call(const Node &node);
  Object call(const Object &callee, Arguments arguments, const Node &site);
  Object callFunction(const Definition &function, std::vector<Object> arguments);
  /// A record's method with its record, or the value of a property.
  Object method(const Object &record, const Node &attribute);

  Frame &frame() { return frames.back(); }
  /// Where assignments go.
  Scope &names() { return frame().atTopLevel ? frame().module->names : frame().locals; }
  Builder &ir(std::string_view what) { return Call{what, {}, builder}.ir(); }

  const Template &source;
  const Parameters &parameters;
  const Target &target;
  Printer print;
  Module prelude{"moejit.language"};
  std::map<std::string, Module> modules; ///< By file.
  std::deque<Module> modulesWithoutFile;
  std::set<std::pair<const Module *, std::string>> included;
  llvm::SmallVector<Frame, 0> frames;
  Builder *builder = nullptr;
  const Node *kernelDefinition = nullptr;
  Declarations declarations;
  std::map<std::string, Declared> declared;
  int64_t steps = 0;
  int depth = 0;
};

} // namespace moejit::compiler
