#include "runtime/tables/table_name.h"

#include <fmt/format.h>
#include <regex>

namespace moejit::runtime {

TableName TableName::of(const Layer &layer, std::string device) {
  const Format &format = layer.format();
  // The servers do not name the groups of weights that are dequantised.
  const bool blocks = format.isW8A8() || layer.blockRows > 1;
  return {layer.experts,
          layer.intermediate,
          std::move(device),
          std::string(format.servers.namedBy == NamedBy::Neither ? "" : format.name),
          blocks ? layer.blockRows : 0,
          blocks ? layer.blockColumns : 0,
          layer.scaling == Scaling::Channel && format.isW8A8()};
}

std::optional<TableName> TableName::parse(const std::string &file) {
  static const std::regex kName(
      R"(E=(\d{1,9}),N=(\d{1,9}),device_name=([^,\s]+)(?:,dtype=(\w+))?)"
      R"((?:,block_shape=\[(\d{1,9}), ?(\d{1,9})\])?(,per_channel_quant=True)?\.json)");
  std::smatch match;
  if (!std::regex_match(file, match, kName))
    return std::nullopt;
  auto number = [&](int group) { return match[group].matched ? std::stol(match[group]) : 0; };
  return TableName{number(1), number(2), match[3], match[4], number(5), number(6), match[7].matched};
}

std::string TableName::file(Server server) const {
  static const std::regex kSeparators(R"([\s/]+)"), kH200("(^|_)H200(_|$)");
  const bool sglang = server == Server::Sglang;
  std::string gpu = std::regex_replace(device, kSeparators, "_");
  if (!sglang && std::regex_search(gpu, kH200))
    gpu = "NVIDIA_H200";
  // A name that was parsed may have a dtype that moejit does not know.
  const Format *known = formatNamed(dtype);
  const Format &format = known ? *known : formatFor(Quantization::None);
  const std::int64_t width =
      sglang && format.servers.sglangCountsBytes ? intermediate * format.bits / 8 : intermediate;
  std::string name = fmt::format("E={},N={},device_name={}", experts, width, gpu);
  if (!dtype.empty() && (sglang || format.servers.namedBy != NamedBy::Sglang))
    name += ",dtype=" + dtype;
  if (blockRows > 0 && blockColumns > 0)
    name += fmt::format(",block_shape=[{},{}{}]", blockRows, sglang ? " " : "", blockColumns);
  return name + (sglang && perChannel ? ",per_channel_quant=True.json" : ".json");
}

std::string sidecarOf(std::string_view table) {
  return fmt::format("{}{}", table.substr(0, table.rfind(".json")), kSidecarSuffix);
}

std::string tableOf(std::string_view sidecar) {
  return fmt::format("{}.json", sidecar.substr(0, sidecar.rfind(kSidecarSuffix)));
}

} // namespace moejit::runtime
