// The kernels' sources, which are built into the library.

#pragma once

#include "compiler/template.h"

#include <memory>

namespace moejit::runtime {

/// The text of a file in templates/.
std::optional<std::string> builtInText(const std::string &file);

/// Changes whenever one of those files does.
std::string builtInDigest();

/// A file in templates/, such as "kernels/down", parsed, with `custom` as the text of custom.tile.
std::shared_ptr<const compiler::Template> builtInTemplate(const std::string &name,
                                                          const std::string &custom = "");

} // namespace moejit::runtime
