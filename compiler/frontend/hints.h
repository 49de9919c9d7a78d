// What to add to an error about an unknown name. Each hint is empty, or starts with "; ".

#pragma once

#include "compiler/frontend/object.h"

namespace moejit::compiler {

/// The language's own way to say what Python or Triton means by the name, or else a name that is spelt alike.
std::string hintForName(const std::string &name, std::initializer_list<const Scope *> scopes,
                        bool andBuiltins);

/// For an attribute that NumPy's arrays or Triton's tensors have.
std::string hintForAttribute(const std::string &name);

} // namespace moejit::compiler
