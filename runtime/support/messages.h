#pragma once

#include "moejit/error.h"

#include <fmt/format.h>

namespace moejit::runtime {

/// Reports a warning, the first time that this process meets its text.
void warn(const std::string &message);

/// Sends warnings to a function, which any thread may call, instead of stderr.
void redirectWarnings(void (*sink)(const std::string &message));

/// Writes a line that a template prints.
void printLine(const std::string &line);

/// Sends such lines to a function, which any thread may call, instead of stdout.
void redirectPrints(void (*sink)(const std::string &line));

template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args &&...args) {
  throw ArgumentError(fmt::format(format, std::forward<Args>(args)...));
}

} // namespace moejit::runtime
