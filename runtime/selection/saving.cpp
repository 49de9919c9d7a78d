#include "runtime/selection/saving.h"

#include "runtime/selection/projection.h"
#include "runtime/support/messages.h"
#include "runtime/tables/server_rules.h"

#include <unistd.h>

namespace moejit::runtime {
namespace {

constexpr std::chrono::seconds kLongestSave{10};

bool isMeasuredAt(const Sidecar &sidecar, std::int64_t tokens) {
  return std::ranges::any_of(sidecar.models, [&](const auto &model) {
    return model.second.contains(tokens) && model.second.at(tokens).measured;
  });
}

/// Makes the folder that holds a file, or the file that it links to. Throws ArgumentError unless it is
/// writable.
fs::path writableFolderOf(const fs::path &file) {
  std::error_code error;
  const fs::path resolved = fs::weakly_canonical(fs::absolute(file), error);
  fs::path folder = (error ? fs::absolute(file) : resolved).parent_path();
  fs::create_directories(folder, error);
  if (access(folder.c_str(), W_OK) != 0 || !fs::is_directory(folder))
    refuse("cannot write to {}: {}", folder.string(), error ? error.message() : std::strerror(errno));
  return folder;
}

Json mainFileOf(const Table &table, bool withSplitK) {
  Json body = toJson(table);
  if (withSplitK)
    for (Json &entry : body)
      entry[kSplitK] = 1;
  return body;
}

/// Whether a main file has more than the six keys of each entry and, if that is kept, SPLIT_K.
bool hasOtherKeys(const Json &body, bool keepsSplitK) {
  const Json sixKeys = toJson(TritonConfig());
  for (const Json &entry : body) {
    if (!entry.is_object())
      return true;
    for (const auto &[key, value] : entry.items())
      if (!sixKeys.contains(key) && (key != kSplitK || !keepsSplitK))
        return true;
  }
  return false;
}

/// Format 1 takes a part of each layer from the table's name. Through a link, its entries serve both names.
Sidecar readSidecarOf(const fs::path &table, const fs::path &path) {
  const std::string text = readFile(path);
  Sidecar throughLink = parseSidecar(text, path.string(), table.string());
  if (!TableName::parse(tableOf(path.filename().string())))
    return throughLink;
  Sidecar sidecar = parseSidecar(text, path.string());
  sidecar.models.merge(throughLink.models);
  return sidecar;
}

} // namespace

void updateTable(const fs::path &path, const Layer &layer, const std::map<std::int64_t, Tuned> &entries) {
  const fs::path folder = writableFolderOf(path), sidecarPath = sidecarPathOf(path);
  writableFolderOf(sidecarPath);
  const FileLock lock(folder, kLongestSave);
  if (!lock)
    throw Error(fmt::format("another process has held a lock on {} for {} s; is a jit-tune stopped?",
                            folder.string(), kLongestSave.count()));

  const std::string text = isPresent(path) ? readFile(path) : "{}";
  Table table = parseTable(text, path.string());
  Sidecar sidecar = isPresent(sidecarPath) ? readSidecarOf(path, sidecarPath) : Sidecar();
  if (entries.empty())
    return;
  const bool withSplitK = serverReading(path) == Server::Vllm && layer.format().servers.vllmNeedsSplitK;
  if (hasOtherKeys(parseJson(text, path.string()), withSplitK))
    warn(fmt::format("{} loses its keys beyond the six that every server can load", path.string()));
  for (const auto &[tokens, tuned] : entries) {
    // Other layers and the servers read the main file too, so a weaker claim does not displace its entry.
    const TritonConfig *present = entryOf(table, tokens), *written = entryOf(sidecar.written, tokens);
    const bool weaker = layer.isForced() || (!tuned.measured && isMeasuredAt(sidecar, tokens));
    if (!weaker || !present || !written || *present != *written) {
      const TritonConfig projected = project(layer, parseConfig(layer, tuned.config));
      setEntry(table, tokens, projected);
      setEntry(sidecar.written, tokens, projected);
    }
    sidecar.set(layer, tokens, tuned);
  }
  // A new sidecar is as private as its table.
  const auto mode = static_cast<unsigned>(isPresent(path) ? fs::status(path).permissions() : fs::perms::all);
  replaceFile(sidecarPath, dumpJson(toJson(sidecar), 1) + "\n", mode & 0666);
  replaceFile(path, mainFileOf(table, withSplitK).dump(4) + "\n");
}

} // namespace moejit::runtime
