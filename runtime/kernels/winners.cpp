#include "runtime/kernels/winners.h"

#include "compiler/compiler.h"
#include "runtime/jit/cache_folder.h"
#include "runtime/support/messages.h"

namespace moejit::runtime {
namespace {

constexpr int kFormat = 1;

fs::path pathIn(const fs::path &cache, const Json &identity) {
  return cache / "tuned" /
         fmt::format("{}-{:.32}.json", identity.at("kernel").get<std::string>(),
                     compiler::digest(dumpJson(identity)));
}

Json toJson(const Constant &constant) {
  if (const auto *dtype = std::get_if<DType>(&constant))
    return nameOf(*dtype);
  // JSON has no infinity.
  if (const auto *real = std::get_if<double>(&constant); real && !std::isfinite(*real))
    return compiler::toString(constant);
  return std::visit([](const auto &value) { return Json(value); }, constant);
}

Winner parseWinner(const Json &file, std::span<const Tunable> tunables) {
  if (file.at("format") != kFormat)
    refuse("its format is {}, and this moejit reads {}", dumpJson(file.at("format")), kFormat);
  for (const char *time : {"microseconds", "default_microseconds"})
    if (!file.at(time).is_number())
      refuse("{} is not a number", time);
  Winner winner{{}, file.at("microseconds"), file.at("default_microseconds")};
  if (!file.at("config").is_object())
    refuse("its config is not an object");
  for (const auto &[name, value] : file.at("config").items()) {
    const auto tunable = std::ranges::find(tunables, name, &Tunable::name);
    if (tunable == tunables.end())
      refuse("the kernel has no tunable {}", name);
    const auto choice =
        std::ranges::find(tunable->choices, value, [](const Constant &own) { return toJson(own); });
    if (choice == tunable->choices.end())
      refuse("{} is not a choice of {}", dumpJson(value), name);
    winner.config[name] = *choice;
  }
  return winner;
}

} // namespace

Json toJson(const Parameters &config) {
  Json object = Json::object();
  for (const auto &[name, value] : config)
    object[name] = toJson(value);
  return object;
}

std::optional<Winner> findWinner(const Json &identity, std::span<const Tunable> tunables) {
  const std::optional<fs::path> cache = cacheFolder();
  if (!cache || !isTrusted(*cache) || !isPresent(pathIn(*cache, identity)))
    return std::nullopt;
  const fs::path path = pathIn(*cache, identity);
  auto ignore = [&](std::string_view cause) {
    warn(fmt::format("{} is ignored, so the kernel runs in its default config: {}", path.string(), cause));
    return std::nullopt;
  };
  try {
    return parseWinner(parseJson(readFile(path), path.filename().string()), tunables);
  } catch (const ArgumentError &error) {
    return ignore(error.what());
  } catch (const Json::exception &error) {
    return ignore(causeOf(error));
  }
}

void storeWinner(const Json &identity, const Winner &winner) try {
  const Json file{{"format", kFormat},
                  {"config", toJson(winner.config)},
                  {"microseconds", winner.microseconds},
                  {"default_microseconds", winner.defaultMicroseconds},
                  {"tuned_for", identity}};
  replaceFile(pathIn(writableCacheFolder(), identity), dumpJson(file, 2) + "\n", 0644);
} catch (const Error &error) {
  warn(fmt::format("the tuned config is kept in memory only: {}", error.what()));
}

} // namespace moejit::runtime
