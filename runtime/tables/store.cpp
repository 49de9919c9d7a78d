#include "runtime/tables/store.h"

#include "runtime/support/messages.h"
#include "runtime/tables/server_rules.h"

namespace moejit::runtime {
namespace {

/// SGLang falls back on any version's folder, newest first.
constexpr auto kSglangFolder = "triton_3_6_0";

const std::map<std::string_view, std::string_view> kShipped{
#include "runtime/tables.inc"
};

std::optional<std::string> shippedText(const std::string &file) {
  const auto found = kShipped.find(file);
  return found == kShipped.end() ? std::nullopt : std::optional(std::string(found->second));
}

/// vLLM's place in a folder, then SGLang's.
std::vector<fs::path> placesIn(const fs::path &folder, const TableName &name) {
  std::vector<fs::path> versions;
  std::error_code ignored;
  for (const fs::directory_entry &entry : fs::directory_iterator(folder / "configs", ignored))
    versions.push_back(entry.path() / name.file(Server::Sglang));
  std::ranges::sort(
      versions, [](const fs::path &a, const fs::path &b) { return strverscmp(a.c_str(), b.c_str()) > 0; });
  std::vector<fs::path> places{folder / name.file(Server::Vllm), folder / name.file(Server::Sglang)};
  if (places[0] == places[1])
    places.pop_back();
  places.insert(places.end(), versions.begin(), versions.end());
  return places;
}

/// All files below the folders that calls search.
std::vector<fs::path> usersFiles() {
  std::vector<fs::path> files;
  std::error_code error;
  for (const fs::path &folder :
       {fs::path(environment("MOEJIT_CONFIG_DIR").value_or("")), userTableFolder().value_or("")})
    for (fs::recursive_directory_iterator file(folder, error), end; file != end; file.increment(error))
      files.push_back(file->path());
  return files;
}

} // namespace

std::optional<fs::path> userTableFolder() { return userFolder("XDG_CONFIG_HOME", ".config"); }

fs::path sidecarPathOf(const fs::path &table) {
  const fs::path own = sidecarOf(table.string());
  std::error_code error;
  const fs::path targets = sidecarOf(fs::canonical(table, error).string());
  return !error && !isPresent(own) && isPresent(targets) ? targets : own;
}

StoredTable readTable(const fs::path &path) {
  const fs::path sidecar = sidecarPathOf(path);
  return {"", path.string(), readFile(path),
          isPresent(sidecar) ? std::optional(readFile(sidecar)) : std::nullopt};
}

std::vector<StoredTable> findTables(const TableName &name, std::string_view nearestShipped) {
  std::vector<StoredTable> tables;
  auto search = [&](const fs::path &folder, const char *origin) {
    for (const fs::path &path : placesIn(folder, name))
      try {
        if (isPresent(path))
          tables.emplace_back(readTable(path)).origin = origin;
      } catch (const Error &error) {
        warn(fmt::format("{}; the table is not used", error.what()));
      }
  };
  if (const auto folder = environment("MOEJIT_CONFIG_DIR")) {
    if (std::error_code ignored; !fs::is_directory(*folder, ignored))
      warn(fmt::format("MOEJIT_CONFIG_DIR is {}, which is not a folder", *folder));
    search(*folder, "MOEJIT_CONFIG_DIR");
  }
  if (const auto folder = userTableFolder())
    search(*folder, "user");
  TableName shipped = name;
  if (!nearestShipped.empty())
    shipped.device = nearestShipped;
  const std::string file = shipped.file(Server::Vllm);
  if (const auto text = shippedText(file))
    tables.push_back({"shipped", file, *text, shippedText(sidecarOf(file))});
  return tables;
}

std::optional<std::string> nearestTable(const TableName &name) {
  std::vector<fs::path> paths = usersFiles();
  for (const auto &[file, text] : kShipped)
    paths.emplace_back(file);
  const std::string wanted = name.file(Server::Vllm);
  std::multimap<std::ptrdiff_t, std::string> byLikeness;
  for (const fs::path &path : paths)
    if (const auto other = TableName::parse(path.filename().string());
        other && other->experts == name.experts && other->intermediate == name.intermediate &&
        !path.string().ends_with(kSidecarSuffix)) {
      const std::string own = other->file(Server::Vllm);
      byLikeness.emplace(std::ranges::mismatch(own, wanted).in1 - own.begin(), path.string());
    }
  return byLikeness.empty() ? std::nullopt : std::optional(byLikeness.rbegin()->second);
}

fs::path pathIn(const fs::path &folder, const TableName &name, Server server) {
  return (server == Server::Sglang ? folder / "configs" / kSglangFolder : folder) / name.file(server);
}

} // namespace moejit::runtime
