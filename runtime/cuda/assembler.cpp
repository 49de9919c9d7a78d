#include "runtime/cuda/assembler.h"

#include "moejit/error.h"

#include <array>
#include <fmt/format.h>
#include <memory>
#include <nvPTXCompiler.h>
#include <sstream>

namespace moejit::runtime {
namespace {

template <typename Size, typename Get>
std::string fetch(nvPTXCompilerHandle handle, Size size, Get get) {
  size_t bytes = 0;
  size(handle, &bytes);
  std::string text(bytes, '\0');
  if (bytes > 0)
    get(handle, text.data());
  return text;
}

/// 0 if the log lacks these words.
int numberBefore(std::string_view log, std::string_view words) {
  const size_t end = log.find(words);
  return end == std::string_view::npos ? 0 : std::stoi(std::string(log.substr(log.rfind(' ', end - 1))));
}

} // namespace

Assembled assemble(const std::string &ptx, std::string_view chip) {
  nvPTXCompilerHandle handle = nullptr;
  if (nvPTXCompilerCreate(&handle, ptx.size(), ptx.c_str()) != NVPTXCOMPILE_SUCCESS)
    throw Error("cannot start the PTX assembler");
  const std::unique_ptr<nvPTXCompilerHandle, decltype(&nvPTXCompilerDestroy)> owner(&handle,
                                                                                    nvPTXCompilerDestroy);
  const std::string target = fmt::format("--gpu-name={}", chip);
  const std::array options{target.c_str(), "--verbose", "--generate-line-info"};
  if (nvPTXCompilerCompile(handle, options.size(), options.data()) != NVPTXCOMPILE_SUCCESS)
    throw Error("the PTX assembler failed: " +
                fetch(handle, nvPTXCompilerGetErrorLogSize, nvPTXCompilerGetErrorLog));
  return {fetch(handle, nvPTXCompilerGetCompiledProgramSize, nvPTXCompilerGetCompiledProgram),
          fetch(handle, nvPTXCompilerGetInfoLogSize, nvPTXCompilerGetInfoLog)};
}

std::pair<int, int> assemblerVersion() {
  unsigned major = 0, minor = 0;
  nvPTXCompilerGetVersion(&major, &minor);
  return {major, minor};
}

int spilledBytes(std::string_view log) { return numberBefore(log, " bytes spill stores"); }

int usedRegisters(std::string_view log) {
  // A warning before this line may speak of registers too.
  return numberBefore(log.substr(std::min(log.find("Used "), log.size())), " registers");
}

std::string slowdownIn(std::string_view log, int allowedBytes) {
  std::istringstream lines{std::string(log)};
  for (std::string line; std::getline(lines, line);) {
    if (line.find("(C75") != std::string::npos || spilledBytes(line) > allowedBytes)
      return line.substr(line.find_first_not_of(' '));
  }
  return {};
}

} // namespace moejit::runtime
