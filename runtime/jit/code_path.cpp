#include "runtime/jit/code_path.h"

#include "compiler/compiler.h"
#include "moejit/tensor.h"
#include "runtime/jit/cache.h"
#include "runtime/jit/sources.h"
#include "runtime/support/json.h"
#include "runtime/support/messages.h"

#include <map>
#include <mutex>

namespace moejit::runtime {
namespace {

using compiler::Target;

std::string recordName(const Card &card) {
  const std::string identity =
      fmt::format("{} {} {} {}", card.uuid, card.driverVersion, toolchain(), builtInDigest());
  return fmt::format("check-{:.32}.json", compiler::digest(identity));
}

std::string nameOfPath(const Target &path) {
  const std::string_view products = path.tcgen05       ? "tcgen05"
                                    : path.blockScales ? "block-scaled mma.sync"
                                    : path.wgmma       ? "wgmma"
                                                       : "mma.sync";
  return fmt::format("{} ({})", path.name, products);
}

CodePath interpretersPath() {
  // Nothing can go wrong on a card here, so any path may be asked for.
  const Target &asked = compiler::targetNamed(environment("MOEJIT_ARCH").value_or("sm_90a"));
  const Gpu gpu = withForcedPath(typicalGpu(asked.needsCheck() ? asked : compiler::kHopper));
  return {gpu, fmt::format("the interpreter runs the templates for {}", gpu.target->name)};
}

} // namespace

std::optional<Verdict> verdictOn(const Card &card) {
  const std::optional<fs::path> folder = cacheFolder();
  const fs::path file = folder.value_or("") / recordName(card);
  if (!folder || !isTrusted(*folder) || !isTrusted(file))
    return std::nullopt;
  try {
    return Verdict{parseJson(readFile(file), file.string()).at("failure")};
  } catch (const std::exception &) {
    return Verdict{fmt::format("its record, {}, is damaged", file.string())};
  }
}

void recordVerdict(const Card &card, const Verdict &verdict) {
  const Json record{{"gpu", card.gpu.name}, {"uuid", card.uuid}, {"failure", verdict.failure}};
  replaceFile(writableCacheFolder() / recordName(card), dumpJson(record, 1) + "\n", 0644);
}

CodePath choosePath(const Card &card) {
  const Target &full = compiler::fullPathOf(card.gpu.target->chip);
  const std::optional<Verdict> verdict = full.needsCheck() ? verdictOn(card) : Verdict();
  const bool passed = verdict && verdict->failure.empty();
  const std::string finding =
      passed    ? "passed its check on this card"
      : verdict ? fmt::format("failed its check on this card: {}; `jit-tune selftest` checks it again",
                              verdict->failure)
                : "has not been checked on this card with this driver and this moejit; `jit-tune selftest` "
                  "does that";

  const Gpu gpu = withForcedPath(passed ? onPath(card.gpu, full) : card.gpu);
  if (gpu.target->needsCheck() && !passed)
    refuse("MOEJIT_ARCH is {}, but that code path {} when MOEJIT_ARCH is not set", full.name, finding);
  const std::string runs = fmt::format("{} runs the code path {}", gpu.name, nameOfPath(*gpu.target));
  if (environment("MOEJIT_ARCH"))
    return {gpu, runs + ", as MOEJIT_ARCH asks"};
  if (passed)
    return {gpu, full.needsCheck() ? fmt::format("{}, which {}", runs, finding) : runs};
  return {gpu, fmt::format("{}, because {} {}", runs, nameOfPath(full), finding), /*isFallback=*/true};
}

const CodePath &codePathOf(int device) {
  static std::mutex mutex;
  static auto &paths = *new std::map<int, CodePath>; // Calls may come after static objects are gone.
  const std::scoped_lock lock(mutex);
  if (const auto found = paths.find(device); found != paths.end())
    return found->second;
  const CodePath &path =
      paths.emplace(device, device == kCpu ? interpretersPath() : choosePath(cardOf(device))).first->second;
  if (path.isFallback)
    warn(path.explanation);
  return path;
}

} // namespace moejit::runtime
