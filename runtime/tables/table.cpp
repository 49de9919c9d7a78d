#include "runtime/tables/table.h"

#include "runtime/support/messages.h"

namespace moejit::runtime {
namespace {

using Field = std::pair<std::string_view, std::int64_t TritonConfig::*>;

constexpr std::array<Field, 6> kFields{{{"BLOCK_SIZE_M", &TritonConfig::blockM},
                                        {"BLOCK_SIZE_N", &TritonConfig::blockN},
                                        {"BLOCK_SIZE_K", &TritonConfig::blockK},
                                        {"GROUP_SIZE_M", &TritonConfig::groupM},
                                        {"num_warps", &TritonConfig::warps},
                                        {"num_stages", &TritonConfig::stages}}};

/// Options of the servers' kernels that have no counterpart here.
constexpr std::array<std::string_view, 6> kForeignKeys{"SPLIT_K",      "USE_TMA", "num_ctas",
                                                       "waves_per_eu", "kpack",   "matrix_instr_nonkdim"};

} // namespace

Table parseTable(std::string_view bytes, std::string_view name) {
  const Json body = parseJson(bytes, name);
  if (!body.is_object())
    refuse("{}:1: a table must be an object with token counts for keys", name);
  if (body.size() > kMostEntries)
    refuse("{}: a table has at most {} entries, but this has {}", name, kMostEntries, body.size());
  Table table;
  for (const auto &[key, entry] : body.items()) {
    if (key == "triton_version")
      continue;
    const std::optional<std::int64_t> tokens = integerOf(key);
    if (!tokens || *tokens < 1 || !entry.is_object())
      refuse("{}: \"{:.60}\" must be a positive token count with an object for its value",
             placeOf(bytes, name, {key}), key);
    TritonConfig config;
    for (const auto &[field, value] : entry.items()) {
      if (std::ranges::count(kForeignKeys, field) > 0)
        continue;
      const auto *known = std::ranges::find(kFields, field, &Field::first);
      if (known == kFields.end())
        refuse("{}: the key \"{:.60}\" is not known", placeOf(bytes, name, {key, field}), field);
      // ROCm's tables have 0 stages for "the default".
      const std::int64_t number = integerOf(value).value_or(-1);
      if (number < (field == "num_stages" ? 0 : 1))
        refuse("{}: {} must be a positive integer, but is {:.60}", placeOf(bytes, name, {key, field}), field,
               value.dump());
      config.*known->second = number;
    }
    for (const auto &[field, member] : std::span(kFields).first(4))
      if (config.*member == 0)
        refuse("{}: the entry for {} tokens lacks {}", placeOf(bytes, name, {key}), key, field);
    setEntry(table, *tokens, config);
  }
  return table;
}

Json toJson(const TritonConfig &config) {
  Json entry;
  for (const auto &[field, member] : kFields)
    entry[std::string(field)] = config.*member;
  return entry;
}

Json toJson(Table table) {
  std::ranges::sort(table, {}, &Table::value_type::first);
  Json body = Json::object();
  for (const auto &[tokens, config] : table)
    body[std::to_string(tokens)] = toJson(config);
  return body;
}

const TritonConfig *entryOf(const Table &table, std::int64_t tokens) {
  const auto found = std::ranges::find(table, tokens, &Table::value_type::first);
  return found == table.end() ? nullptr : &found->second;
}

void setEntry(Table &table, std::int64_t tokens, const TritonConfig &config) {
  if (const auto found = std::ranges::find(table, tokens, &Table::value_type::first); found != table.end())
    found->second = config;
  else
    table.emplace_back(tokens, config);
}

} // namespace moejit::runtime
