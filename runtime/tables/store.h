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

/// Every table with this name, in the order that they count. The shipped one is that of `nearestShipped`, if
/// that names a GPU. A file that cannot be read costs a warning.
std::vector<StoredTable> findTables(const TableName &name, std::string_view nearestShipped = {});

/// Of the tables with the same E and N that calls can see, the one whose name starts most alike.
std::optional<std::string> nearestTable(const TableName &name);

/// A table that is a link shares its target's sidecar, unless it has one of its own.
fs::path sidecarPathOf(const fs::path &table);

/// Throws ArgumentError.
StoredTable readTable(const fs::path &path);

/// Where a server expects a table below its folder.
fs::path pathIn(const fs::path &folder, const TableName &name, Server server);

} // namespace moejit::runtime
