#pragma once

#include "moejit/error.h"

#include <fmt/format.h>

namespace moejit::runtime {

/// Prints a warning to stderr, the first time that this process meets its text.
void warn(const std::string &message);

template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args &&...args) {
  throw ArgumentError(fmt::format(format, std::forward<Args>(args)...));
}

} // namespace moejit::runtime
