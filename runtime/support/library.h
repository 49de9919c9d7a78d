#pragma once

#include "moejit/error.h"

#include <dlfcn.h>
#include <filesystem>
#include <fmt/ranges.h>
#include <link.h>

namespace moejit::runtime {

/// A shared library that is opened at run time and never closed.
class Library {
public:
  /// Opens the first of `files` that exists. `advice` ends the error if none does.
  Library(std::initializer_list<const char *> files, std::string_view advice) {
    for (const char *file : files)
      if (handle = dlopen(file, RTLD_NOW | RTLD_LOCAL); handle)
        return;
    throw Error(fmt::format("cannot load {}: {}", fmt::join(files.begin(), files.end(), " or "), advice));
  }

  template <typename Function>
  Function *findIfPresent(const char *name) const {
    return reinterpret_cast<Function *>(dlsym(handle, name));
  }

  template <typename Function>
  Function *find(const char *name) const {
    auto *function = findIfPresent<Function>(name);
    if (!function)
      throw Error(fmt::format("{}; it is too old for moejit", dlerror()));
    return function;
  }

  /// Opens `file` in this library's folder, if it is there. Later requests for its name then get that copy.
  void openNeighbour(std::string_view file) const {
    link_map *loaded = nullptr;
    if (dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void *>(&loaded)) == 0)
      dlopen(std::filesystem::path(loaded->l_name).replace_filename(file).c_str(), RTLD_NOW | RTLD_LOCAL);
  }

private:
  void *handle = nullptr;
};

// Declares a member that points to a function of the member `library`. NVIDIA's headers rename some functions
// to their current version by macro, so the name is expanded before it is quoted.
#define MOEJIT_QUOTE(name) #name
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a declarator.
#define MOEJIT_IMPORT(name) decltype(&::name) name = library.find<decltype(::name)>(MOEJIT_QUOTE(name))

} // namespace moejit::runtime
