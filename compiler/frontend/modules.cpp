// Running the files' top levels, and importing.

#include "compiler/frontend/evaluator.h"

namespace moejit::compiler {
namespace {

Scope namesOf(const Target &target) {
  return {{"name", std::string(target.name)},
          {"capability", int64_t{target.capability}},
          {"shared_bytes", target.sharedBytesPerBlock(1)},
          {"tma", target.tma},
          {"clusters", target.clusters},
          {"wgmma", target.wgmma},
          {"tcgen05", target.tcgen05},
          {"block_scales", target.blockScales},
          {"fp8_tensor_cores", target.fp8Products},
          {"truncates_fp8_sums", target.truncatesFp8Sums}};
}

} // namespace

void Evaluator::runTopLevel() {
  prelude.names["target"] = &modulesWithoutFile.emplace_back(Module{"target", namesOf(target)});
  runModule(prelude, std::string(kPreludeFile));
  moduleOf(source.file());
}

Module &Evaluator::moduleOf(const std::string &file) {
  if (file == kPreludeFile)
    return prelude;
  // As in Python, a module that imports its importer finds only what that has defined so far.
  const auto [entry, isNew] = modules.try_emplace(file, Module{file});
  if (isNew)
    runModule(entry->second, file);
  return entry->second;
}

void Evaluator::runModule(Module &module, const std::string &file) {
  frames.emplace_back(&module).atTopLevel = true;
  include(file);
  frames.pop_back();
}

void Evaluator::include(const std::string &file) {
  if (!included.emplace(frame().module, file).second)
    return;
  const size_t openFrames = frames.size();
  for (const Node &statement : source.statements(file))
    try {
      if (statement.isImport())
        import(statement);
      else
        execute(statement);
    } catch (const Violation &violation) {
      // Going on finds the tunables that are declared further down.
      if (declarations.violation.empty())
        declarations.violation = fmt::format("{}: {}", frame().at->place.describe(), violation.what());
      frames.truncate(openFrames);
      frame().atTopLevel = true; // It may have been left inside a comprehension.
      frame().locals.clear();
    }
}

void Evaluator::import(const Node &statement) {
  moveTo(statement);
  if (statement.kind == Node::Include) {
    if (statement.text != kPreludeFile) // Every module sees those names already.
      include(statement.text);
    return;
  }
  Module &module = moduleOf(statement.text);
  if (statement.kind == Node::Import) {
    bindModule(statement.children, module);
    return;
  }
  for (const Node &name : statement.children) {
    moveTo(name);
    Object value = memberOf(module, name[0].text, fmt::format("{} to import", name[0].text));
    spendOn(value);
    names()[name.text] = std::move(value);
  }
}

void Evaluator::bindModule(llvm::ArrayRef<Node> dottedName, Module &module) {
  Scope *scope = &names();
  for (const Node &folder : dottedName.drop_back()) {
    spend(1);
    Object &object = (*scope)[folder.text];
    if (const auto *known = object.get<Module *>(); !known || !(*known)->isFolder)
      object =
          &modulesWithoutFile.emplace_back(Module{.name = "the folder " + folder.text, .isFolder = true});
    scope = &(*object.get<Module *>())->names;
  }
  (*scope)[dottedName.back().text] = &module;
}

} // namespace moejit::compiler
