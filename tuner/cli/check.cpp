#include "runtime/support/messages.h"
#include "runtime/tables/server_rules.h"
#include "runtime/tables/store.h"
#include "runtime/variants/config.h"
#include "tuner/cli/commands.h"

#include <fmt/ranges.h>
#include <regex>
#include <set>

namespace moejit::tuner {
namespace {

using namespace runtime;

struct Verdict {
  std::string status, detail;
};

/// Why calls never read a file with this name. Empty if they may.
std::string reasonToSkip(const std::string &file) {
  if (file.ends_with("_down.json"))
    return "a server's second table; here the main one drives both products";
  if (file.ends_with(".won.json"))
    return "the outcome of a comparison, which the plug-ins read";
  if (file.find(",backend=") != std::string::npos)
    return "another back end's schema";
  return file.starts_with("E=") ? "" : "not named like a table";
}

/// Other vendors' kernels have keys of their own, and lack some of ours. A product's name may omit "NVIDIA".
bool isForAnotherVendor(const std::string &file) {
  static const std::regex kOtherDevice(R"(device_name=(?!NVIDIA|GRID|Tesla|RTX|G?[ABH]\d|L\d{1,2}(?!\d)))");
  return std::regex_search(file, kOtherDevice);
}

bool lacksSplitK(const Json &body) {
  return std::ranges::any_of(body,
                             [](const Json &entry) { return entry.is_object() && !entry.contains(kSplitK); });
}

/// The layer whose calls get a model's entries. A table may have been renamed for another GPU or width.
Layer layerReading(const TableName &name, Layer layer) {
  if (!layer.isForced()) {
    const std::string_view chip = gpuNamed(name.device, *layer.target).target->chip;
    layer.target = layer.target->needsCheck() ? &compiler::fullPathOf(chip) : &compiler::plainPathOf(chip);
  }
  if (!layer.format().servers.sglangCountsBytes)
    layer.intermediate = name.intermediate;
  checkLayer(layer);
  return layer;
}

/// What is wrong with a sidecar's configs, or has changed since they were tuned.
std::set<std::string> notesOn(const Sidecar &sidecar, const Table &table, const TableName &name) {
  std::set<std::string> notes;
  for (const auto &[tokens, keys] : table)
    if (const TritonConfig *written = entryOf(sidecar.written, tokens); written && *written != keys)
      notes.insert(
          fmt::format("the entry for {} tokens no longer matches the sidecar, and overrides it", tokens));
  for (const auto &[model, entries] : sidecar.models) {
    const Layer layer = layerReading(name, model.layer);
    for (const auto &[tokens, tuned] : entries) {
      if (const std::string reason = whyInvalid(layer, parseConfig(layer, tuned.config)); !reason.empty())
        notes.insert(
            fmt::format("the config for {} tokens cannot run, so the nearest does: {}", tokens, reason));
      if (tuned.versions != currentVersions())
        notes.insert(fmt::format("tuned with {}, but this is {}", tuned.versions, currentVersions()));
      if (!tuned.measured)
        notes.insert("has estimates that were not measured");
    }
  }
  return notes;
}

Verdict judge(const fs::path &path, bool askedFor) try {
  const std::string file = path.filename().string();
  if (file.ends_with(kSidecarSuffix)) {
    parseSidecar(readFile(path), path.string());
    return {"skipped", "a sidecar, which is checked with its table"};
  }
  const std::string skip = reasonToSkip(file);
  if (!skip.empty() && (!askedFor || file.starts_with("E="))) {
    if (file.starts_with("E=") && !file.ends_with(".won.json"))
      parsePlainJson(readFile(path), path.string());
    return {"skipped", skip};
  }
  const StoredTable stored = readTable(path);
  const Json body = parseAsServer(stored.main, path);
  Table table;
  try {
    table = parseTable(stored.main, stored.path);
  } catch (const ArgumentError &) {
    if (stored.sidecar || !isForAnotherVendor(file))
      throw;
    return {"skipped", "for another vendor's GPU, with keys that moejit cannot judge"};
  }
  const std::optional<TableName> name = TableName::parse(file);
  std::string detail = fmt::format("{} token counts", table.size());
  if (!name)
    return {"ok", detail + ", but no call looks for a file of this name"};
  const Format *format = formatNamed(name->dtype);
  if (!format)
    return {"skipped", fmt::format("valid, but no call looks for dtype={}", name->dtype)};
  if (format->servers.vllmNeedsSplitK && serverReading(path) == Server::Vllm && lacksSplitK(body))
    detail += R"(; for weights in groups, vLLM's own kernel needs "SPLIT_K": 1 in every entry)";
  if (stored.sidecar)
    for (const std::string &note :
         notesOn(parseSidecar(*stored.sidecar, sidecarOf(stored.path)), table, *name))
      detail += "; " + note;
  return {"ok", detail};
} catch (const Error &error) {
  return {"broken", error.what()};
}

class CheckCommand final : public Command {
  void addOptions(CLI::App &app) override {
    app.add_option("paths", paths, "Tables, or folders to look through")
        ->required()
        ->check(CLI::ExistingPath);
  }

  int run() override {
    std::map<fs::path, Verdict> verdicts;
    for (const std::string &path : paths) {
      if (!fs::is_directory(path)) {
        verdicts[path] = judge(path, true);
        continue;
      }
      for (const fs::directory_entry &entry : fs::recursive_directory_iterator(path))
        if (entry.path().extension() == ".json" && !entry.is_directory())
          verdicts[entry.path()] = judge(entry.path(), false);
    }
    if (verdicts.empty())
      refuse("there is no .json file in {}", fmt::join(paths, " or "));
    Json result{{"files", Json::array()}, {"ok", 0}, {"skipped", 0}, {"broken", 0}};
    std::string text;
    for (const auto &[path, verdict] : verdicts) {
      result["files"].push_back(
          {{"file", path.string()}, {"status", verdict.status}, {"detail", verdict.detail}});
      result[verdict.status] = result[verdict.status].get<int>() + 1;
      const bool named = verdict.detail.starts_with(path.string());
      text += fmt::format("{:8}{}{}\n", verdict.status, named ? "" : path.string() + ": ", verdict.detail);
    }
    print(result, fmt::format("{}{} ok, {} skipped, {} broken\n", text, result["ok"].dump(),
                              result["skipped"].dump(), result["broken"].dump()));
    return result["broken"] == 0 ? 0 : 1;
  }

  std::vector<std::string> paths;
};

} // namespace

std::unique_ptr<Command> checkCommand() { return std::make_unique<CheckCommand>(); }

} // namespace moejit::tuner
