#include "compiler/frontend/hints.h"

#include "compiler/frontend/builtins.h"

namespace moejit::compiler {
namespace {

/// A name from elsewhere, and what to write instead.
constexpr std::pair<std::string_view, std::string_view> kForeignNames[] = {
    {"arange", "span(start, length)"},
    {"num_programs", "program_count()"},
    {"static_range", "unrolled(...)"},
    {"static_assert", "assert"},
    {"device_assert", "assert"},
    {"static_print", "print"},
    {"device_print", "print"},
    {"constexpr", "NAME = parameter() outside the kernel"},
    {"trans", "transpose(x) or x.T"},
    {"full", "broadcast(value, *shape)"},
    {"expand_dims", "x[:, None]"},
    {"dot_scaled", "scaled_dot"},
    {"float", "f32 for the type, and inf for infinity"},
    {"int", "i32"},
    {"float32", "f32"},
    {"float16", "f16"},
    {"bfloat16", "bf16"},
    {"float8e4nv", "e4m3"},
    {"int8", "i8"},
    {"uint8", "u8"},
    {"int32", "i32"},
    {"int64", "i64"},
};

} // namespace

std::string hintForName(const std::string &name, std::initializer_list<const Scope *> scopes,
                        bool andBuiltins) {
  for (const auto &[foreign, own] : kForeignNames)
    if (andBuiltins && name == foreign)
      return fmt::format("; write {}", own);

  std::vector<std::string> known = andBuiltins ? predefinedNames() : std::vector<std::string>();
  for (const Scope *scope : scopes)
    llvm::append_range(known, llvm::map_range(scope->keys(), std::mem_fn(&llvm::StringRef::str)));
  llvm::sort(known); // So that a tie has the same winner in every run.
  // One letter in three may be wrong.
  unsigned least = (name.size() / 3) + 1;
  std::string hint;
  for (const llvm::StringRef candidate : known)
    if (const unsigned distance = candidate.edit_distance_insensitive(name);
        distance < least && !candidate.starts_with("_")) {
      least = distance;
      hint = fmt::format("; did you mean {}?", candidate.str());
    }
  return hint;
}

std::string hintForAttribute(const std::string &name) {
  if (llvm::is_contained({"to", "astype", "float", "cast"}, name))
    return "; call a dtype to convert, as in f32(x)";
  const std::optional<Object> builtin = predefined(name);
  return builtin && builtin->get<const Builtin *>() ? fmt::format("; write {}(x, ...)", name) : "";
}

} // namespace moejit::compiler
