#include "tuner/testbed/routing.h"

#include "runtime/support/messages.h"

#include <algorithm>
#include <cstring>
#include <regex>

namespace moejit::tuner {
namespace {

using runtime::refuse;

/// A little-endian integer.
std::int64_t integerAt(std::string_view bytes, size_t offset, size_t size, bool isSigned) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, &bytes[offset], size);
  const size_t spare = 64 - 8 * size;
  return isSigned ? static_cast<std::int64_t>(bits << spare) >> spare : static_cast<std::int64_t>(bits);
}

} // namespace

runtime::Layer Routing::routedPart(runtime::Layer layer) const {
  layer.experts -= shared;
  layer.topk -= shared;
  return layer;
}

std::vector<std::int64_t> Routing::draw(const runtime::Layer &layer, std::int64_t tokens,
                                        Random &random) const {
  std::vector<std::int64_t> ids;
  if (shared > 0) {
    const runtime::Layer routed = routedPart(layer);
    const std::vector<std::int64_t> chosen = Routing{skew, recorded}.draw(routed, tokens, random);
    for (std::int64_t token = 0; token < tokens; ++token)
      for (std::int64_t choice = 0; choice < layer.topk; ++choice)
        ids.push_back(choice < routed.topk ? chosen[token * routed.topk + choice]
                                           : routed.experts + choice - routed.topk);
    return ids;
  }
  if (!recorded.empty()) {
    const size_t first = random() % (recorded.size() / layer.topk) * layer.topk;
    for (std::int64_t route = 0; route < tokens * layer.topk; ++route)
      ids.push_back(recorded[(first + route) % recorded.size()]);
    return ids;
  }
  if (skew == 0) {
    while (std::ssize(ids) < tokens * layer.topk)
      if (const auto id = static_cast<std::int64_t>(random() % layer.routedExperts());
          std::find(ids.end() - std::ssize(ids) % layer.topk, ids.end(), id) == ids.end())
        ids.push_back(id);
    return ids;
  }
  std::normal_distribution<double> normal;
  std::vector<double> bias(layer.routedExperts());
  std::ranges::generate(bias, [&] { return skew * normal(random); });
  std::vector<std::pair<double, std::int64_t>> logits(bias.size());
  for (std::int64_t token = 0; token < tokens; ++token) {
    for (size_t expert = 0; expert < bias.size(); ++expert)
      logits[expert] = {bias[expert] + normal(random), expert};
    std::ranges::partial_sort(logits, logits.begin() + layer.topk, std::greater());
    for (std::int64_t choice = 0; choice < layer.topk; ++choice)
      ids.push_back(logits[choice].second);
  }
  return ids;
}

std::vector<std::int64_t> readRecordedIds(const runtime::fs::path &path, const runtime::Layer &layer) {
  const std::string bytes = runtime::readFile(path), name = path.string();
  // After the magic and the version comes the header's length: two bytes in version 1, and four in later
  // ones.
  if (bytes.size() < 12 || !bytes.starts_with("\x93NUMPY"))
    refuse("{} is not a .npy file; write it with numpy.save", name);
  const size_t lengthBytes = bytes[6] == 1 ? 2 : 4;
  const size_t start = 8 + lengthBytes + integerAt(bytes, 8, lengthBytes, false);
  const std::string header = bytes.substr(0, std::min<size_t>(start, 1024));
  std::smatch type, shape;
  if (!std::regex_search(header, type, std::regex("'descr': *'[<|]([iu])([1248])'")))
    refuse("{} must hold little-endian integers", name);
  if (header.find("'fortran_order': False") == std::string::npos)
    refuse("{} is in column order; save numpy.ascontiguousarray of it", name);
  if (!std::regex_search(header, shape, std::regex(R"('shape': *\(([\d, ]*)\))")))
    refuse("{} has no shape in its header", name);
  double count = 1, last = 0;
  const std::regex number(R"(\d{1,18})");
  for (std::sregex_iterator extent(shape[1].first, shape[1].second, number), end; extent != end; ++extent)
    count *= last = std::stod(extent->str());
  const bool flatTopOne = layer.topk == 1 && shape.str(1).ends_with(',');
  if (count == 0 || (last != static_cast<double>(layer.topk) && !flatTopOne))
    refuse("{} must have the shape (tokens, {}), but has ({})", name, layer.topk, shape.str(1));
  const size_t size = std::stoi(type[2]);
  if (static_cast<double>(start) + count * static_cast<double>(size) != static_cast<double>(bytes.size()))
    refuse("{} has {} bytes, which does not fit its shape ({})", name, bytes.size(), shape.str(1));

  std::vector<std::int64_t> ids;
  for (size_t offset = start; offset < bytes.size(); offset += size)
    if (ids.emplace_back(integerAt(bytes, offset, size, type[1] == "i")) >= layer.routedExperts())
      refuse("{} names expert {}, but the layer has {}", name, ids.back(), layer.routedExperts());
  return ids;
}

} // namespace moejit::tuner
