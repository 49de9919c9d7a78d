#include "runtime/cuda/nvrtc.h"

#include "compiler/template.h"
#include "runtime/support/exit_guard.h"
#include "runtime/support/library.h"

#include <memory>
#include <nvrtc.h>

namespace moejit::runtime {
namespace {

struct Nvrtc {
  // The library's run path covers an installed copy, NVIDIA's wheels and the toolkit. A release after the
  // assembler's would fill the cache, under the assembler's key, with code that the driver may not take.
  static constexpr auto kAdvice =
      "install nvidia-cuda-nvrtc with pip, or add the folder that holds it to LD_LIBRARY_PATH";
  Library library = assemblerVersion().first < 13 ? Library({"libnvrtc.so.12"}, kAdvice)
                                                  : Library({"libnvrtc.so.13", "libnvrtc.so.12"}, kAdvice);

  MOEJIT_IMPORT(nvrtcVersion);
  MOEJIT_IMPORT(nvrtcCreateProgram);
  MOEJIT_IMPORT(nvrtcDestroyProgram);
  MOEJIT_IMPORT(nvrtcCompileProgram);
  MOEJIT_IMPORT(nvrtcGetProgramLogSize);
  MOEJIT_IMPORT(nvrtcGetProgramLog);
  MOEJIT_IMPORT(nvrtcGetPTXSize);
  MOEJIT_IMPORT(nvrtcGetPTX);
  MOEJIT_IMPORT(nvrtcGetCUBINSize);
  MOEJIT_IMPORT(nvrtcGetCUBIN);

  std::pair<int, int> version;

  Nvrtc() {
    nvrtcVersion(&version.first, &version.second);
    // NVRTC opens its built-ins by name alone, and the wheel of 13.0 has no run path that leads to them.
    library.openNeighbour(fmt::format("libnvrtc-builtins.so.{}.{}", version.first, version.second));
  }
};

} // namespace

Assembled compileCuda(const std::string &file, const std::string &source, const Parameters &macros,
                      const compiler::Target &target, std::string &ptx) {
  const ExitGuard exitGuard;
  if (exitGuard.isTooLate())
    throw Error(fmt::format("cannot compile {} while the process exits", file));
  static const Nvrtc kNvrtc;
  ExitGuard::precedeExitHandlers();
  std::vector<std::string> options{fmt::format("--gpu-architecture={}", target.host), "--std=c++17",
                                   "--ptxas-options=--verbose"};
  // This only saves time, and earlier releases refuse it.
  if (kNvrtc.version >= std::pair(12, 4))
    options.emplace_back("--minimal");
  // From 12.9 on, NVRTC would start the driver for a cache of its own, and a process that has cannot fork.
  if (kNvrtc.version >= std::pair(12, 9))
    options.emplace_back("--no-cache");
  for (const auto &[name, value] : macros) {
    const auto *text = std::get_if<std::string>(&value);
    options.push_back(fmt::format("-D{}={}", name, text ? *text : compiler::toString(value)));
  }
  std::vector<const char *> pointers(options.size());
  std::ranges::transform(options, pointers.begin(), [](const std::string &option) { return option.c_str(); });

  nvrtcProgram program = nullptr;
  if (kNvrtc.nvrtcCreateProgram(&program, source.c_str(), file.c_str(), 0, nullptr, nullptr) != NVRTC_SUCCESS)
    throw Error("cannot start NVRTC");
  const std::unique_ptr<nvrtcProgram, decltype(kNvrtc.nvrtcDestroyProgram)> owner(&program,
                                                                                  kNvrtc.nvrtcDestroyProgram);
  const nvrtcResult result =
      kNvrtc.nvrtcCompileProgram(program, static_cast<int>(pointers.size()), pointers.data());
  auto fetch = [&](auto size, auto get, size_t terminator) {
    size_t bytes = 0;
    size(program, &bytes);
    std::string text(bytes, '\0');
    get(program, text.data());
    return text.substr(0, bytes - terminator);
  };
  const std::string log = fetch(kNvrtc.nvrtcGetProgramLogSize, kNvrtc.nvrtcGetProgramLog, 1);
  if (result != NVRTC_SUCCESS)
    throw Error(fmt::format("NVRTC cannot compile {}: {}", file, log));
  ptx = fetch(kNvrtc.nvrtcGetPTXSize, kNvrtc.nvrtcGetPTX, 1);
  return {fetch(kNvrtc.nvrtcGetCUBINSize, kNvrtc.nvrtcGetCUBIN, 0), log};
}

} // namespace moejit::runtime
