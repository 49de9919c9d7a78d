#include "runtime/jit/cache.h"

#include "runtime/support/messages.h"
#include "tuner/cli/commands.h"
#include "tuner/session/tuning.h"

namespace moejit::tuner {
namespace {

using namespace runtime;

/// With the candidates of tunings that were cut short, but not of those that are running.
std::vector<fs::path> kernelsBelow(const fs::path &cache) {
  std::vector<fs::path> files = entriesIn(cache);
  std::error_code ignored;
  for (const fs::directory_entry &scratch : fs::directory_iterator(cache / kJournalFolder, ignored))
    if (scratch.is_directory() && FileLock(scratch.path(), std::chrono::seconds(0)))
      std::ranges::move(entriesIn(scratch.path()), std::back_inserter(files));
  return files;
}

class CacheCommand final : public Command {
  void addOptions(CLI::App &app) override {
    app.add_option("action", action,
                   "prune removes what is damaged or from another build; clear removes every kernel")
        ->check(CLI::IsMember({"list", "prune", "clear"}))
        ->capture_default_str();
  }

  int run() override {
    const std::optional<fs::path> folder = cacheFolder();
    if (!folder)
      refuse("there is no cache, since neither MOEJIT_CACHE_DIR nor HOME is set");
    Json kernels = Json::array();
    std::string text;
    std::uintmax_t total = 0;
    for (const fs::path &file : kernelsBelow(*folder)) {
      const std::optional<CacheEntry> entry = readCacheEntry(file);
      const std::string state = !entry ? "damaged" : entry->toolchain == toolchain() ? "current" : "stale";
      if (action == "prune" && state == "current")
        continue;
      const std::uintmax_t bytes = entry || fs::is_regular_file(file) ? fs::file_size(file) : 0;
      const std::string title = entry ? entry->binary.title : "";
      total += bytes;
      kernels.push_back(
          {{"file", file.filename().string()}, {"bytes", bytes}, {"state", state}, {"kernel", title}});
      if (action == "list")
        text += fmt::format("{:.8} {:8} {}\n", file.filename().string(), state, title);
      else
        fs::remove(file);
    }
    print(
        {{"folder", folder->string()}, {action == "list" ? "kernels" : "removed", kernels}, {"bytes", total}},
        fmt::format("{}{} kernels, {} KiB, {} {}\n", text, kernels.size(), total / 1024,
                    action == "list" ? "in" : "removed from", folder->string()));
    return 0;
  }

  std::string action = "list";
};

} // namespace

std::unique_ptr<Command> cacheCommand() { return std::make_unique<CacheCommand>(); }

} // namespace moejit::tuner
