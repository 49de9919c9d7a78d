// Where tables are kept.

#pragma once

#include "runtime/support/files.h"
#include "runtime/tables/sidecar.h"
#include "runtime/tables/table_name.h"

namespace moejit::runtime {

/// The text of a table's files.
struct StoredTable {
  std::string origin; ///< Such as "MOEJIT_CONFIG_DIR".
  std::string path, main;
  std::optional<std::string> sidecar;
};

/// Where `jit-tune` saves by default. None if there is no home.
std::optional<fs::path> userTableFolder();

/// Every table with this name, in the order that they count. A file that cannot be read costs a warning.
std::vector<StoredTable> findTables(const TableName &name);

/// Whether any table that calls would find was measured on a GPU of this name.
bool hasMeasuredTables(const std::string &device);

/// Of the tables with the same E and N that calls can see, the one whose name starts most alike.
std::optional<std::string> nearestTable(const TableName &name);

/// Throws ArgumentError.
StoredTable readTable(const fs::path &path);

/// Where a server expects a table below its folder.
fs::path pathIn(const fs::path &folder, const TableName &name, Server server);

/// Sets some entries of a table and its sidecar, and keeps all others. Throws ArgumentError, and changes
/// nothing, if either file exists and cannot be parsed.
void updateTable(const fs::path &path, const Layer &layer, const std::map<std::int64_t, Tuned> &entries);

} // namespace moejit::runtime
