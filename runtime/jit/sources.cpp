#include "runtime/jit/sources.h"

#include "compiler/compiler.h"

#include <mutex>

namespace moejit::runtime {
namespace {

const std::map<std::string_view, std::string_view> kFiles{
#include "runtime/templates.inc"
};

} // namespace

std::string builtInDigest() {
  std::string all;
  for (const auto &[file, text] : kFiles)
    all += text;
  return compiler::digest(all);
}

std::optional<std::string> builtInText(const std::string &file) {
  const auto found = kFiles.find(file);
  return found == kFiles.end() ? std::nullopt : std::optional(std::string(found->second));
}

std::shared_ptr<const compiler::Template> builtInTemplate(const std::string &name,
                                                          const std::string &custom) {
  static std::mutex mutex;
  static std::map<std::pair<std::string, std::string>, std::shared_ptr<const compiler::Template>> parsed;
  const std::scoped_lock lock(mutex);
  auto &source = parsed[{name, custom}];
  auto import = [&](const std::string &file) { return file == "custom.tile" ? custom : builtInText(file); };
  if (const std::string file = name + ".tile"; !source)
    source = std::make_shared<const compiler::Template>(file, builtInText(file).value_or(""), import);
  return source;
}

} // namespace moejit::runtime
