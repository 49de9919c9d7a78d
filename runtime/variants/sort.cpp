#include "runtime/variants/sort.h"

#include "runtime/cuda/nvrtc.h"
#include "runtime/jit/sources.h"
#include "runtime/support/tensors.h"

#include <algorithm>

namespace moejit::runtime {
namespace {

using compiler::Signature;

constexpr auto kFile = "kernels/sort.cu";
/// Large tiles come with many routes. For a few, a smaller block starts sooner.
int threadsFor(std::int64_t blockM) { return blockM >= 48 ? 1024 : 512; }

Signature signatureFor(const Layer &layer, const SortOptions &options) {
  constexpr std::int64_t kAny = Signature::kRunTimeExtent;
  Signature signature;
  signature.name = "sort_routes";
  signature.threads = threadsFor(options.blockM);
  signature.sharedBytes = static_cast<int>(2 * layer.experts * sizeof(int));
  signature.startsEarly = layer.target->dependentLaunch;
  signature.arguments.push_back({"ids", layer.ids, {kAny}, {"routes"}, sizeOf(layer.ids), false});
  if (layer.globalExperts > 0)
    signature.arguments.push_back({"expert_map", DType::I32, {layer.globalExperts}, {""}, 4, false});
  if (options.listsSlots)
    signature.arguments.push_back({"slots", DType::I32, {kAny}, {"routes"}, 4, true});
  signature.arguments.push_back({"tickets", DType::I32, {kAny}, {"counters"}, 4, true});
  signature.arguments.push_back({"tiles", DType::I32, {kAny, 4}, {"tiles", ""}, 16, true});
  signature.arguments.push_back({"routes", DType::I32, {kAny}, {"routes"}, 4, true});
  return signature;
}

/// Gives on the CPU what sort.cu gives on a GPU.
class HostSort final : public Runner {
public:
  HostSort(const Layer &layer, const SortOptions &options)
      : layer(layer), blockM(static_cast<int>(options.blockM)),
        soleRouteMark(static_cast<int>(options.soleRouteMark)), listsSlots(options.listsSlots),
        declared(signatureFor(layer, options)) {}

  const Signature &signature() const override { return declared; }
  int residentPrograms() const override { return 1; }

  void run(Arguments arguments, int /*programs*/, Stream /*stream*/) const override {
    auto tensor = [&](std::string_view name) -> const Tensor & {
      const auto argument = std::ranges::find(declared.arguments, name, &Signature::Argument::name);
      return std::get<Tensor>(arguments[argument - declared.arguments.begin()]);
    };
    auto integers = [&](std::string_view name) { return static_cast<int *>(tensor(name).data); };
    const Tensor &ids = tensor("ids");
    int *const routes = integers("routes"), *const slots = listsSlots ? integers("slots") : nullptr;
    const int *const expertMap = layer.globalExperts > 0 ? integers("expert_map") : nullptr;
    std::vector<std::vector<int>> groups(layer.experts);
    std::vector<int> localRoutes(ids.shape[0] / layer.topk);
    for (int route = 0; route < ids.shape[0]; ++route) {
      std::int64_t expert = layer.ids == DType::I64 ? static_cast<const std::int64_t *>(ids.data)[route]
                                                    : static_cast<const int *>(ids.data)[route];
      if (expertMap != nullptr)
        expert = expert >= 0 && expert < layer.globalExperts ? expertMap[expert] : -1;
      if (expert >= 0 && expert < layer.experts) {
        groups[expert].push_back(route);
        ++localRoutes[route / layer.topk];
      }
    }
    auto *tiles = reinterpret_cast<std::array<int, 4> *>(integers("tiles"));
    int tile = 0, slot = 0;
    for (int expert = 0; expert < layer.experts; ++expert) {
      const int count = static_cast<int>(groups[expert].size());
      for (int first = 0; first < count; first += blockM)
        tiles[++tile] = {expert, slot + first, std::min(blockM, count - first), 0};
      for (const int route : groups[expert]) {
        if (slots != nullptr)
          slots[route] = slot;
        routes[slot++] = route + (localRoutes[route / layer.topk] == 1 ? soleRouteMark : 0);
      }
    }
    tiles[0] = {tile, 0, 0, 0};
    std::fill_n(integers("tickets"), tensor("tickets").shape[0], 0);
  }

private:
  Layer layer;
  int blockM, soleRouteMark;
  bool listsSlots;
  Signature declared;
};

class SortProgram final : public Program {
public:
  SortProgram(const Layer &layer, const SortOptions &options)
      : Program(kFile, source(),
                {{"EXPERTS", layer.experts},
                 {"GLOBAL_EXPERTS", layer.globalExperts},
                 {"TOPK", layer.topk},
                 {"SOLE_LOCAL_ROUTE", options.soleRouteMark},
                 {"BLOCK_M", options.blockM},
                 {"THREADS", std::int64_t{threadsFor(options.blockM)}},
                 {"Id", std::string(layer.ids == DType::I64 ? "long long" : "int")},
                 {"DEPENDENT_LAUNCH", std::int64_t{layer.target->dependentLaunch}},
                 {"FOLLOWS_OWN_LAUNCH", std::int64_t{options.followsInputLaunch}},
                 {"NEXT_READS_IDS", std::int64_t{options.nextReadsIds}},
                 {"LISTS_SLOTS", std::int64_t{options.listsSlots}}},
                *layer.target),
        layer(layer), sortOptions(options) {}

private:
  static std::string source() { return builtInText(kFile).value_or(""); }

  Binary build(const compiler::Options &options) const override {
    std::string ptx;
    Assembled assembled = compileCuda(file(), source(), parameters(), target(), ptx);
    if (options.dump)
      options.dump("ptx", ptx);
    return {std::move(assembled), signatureFor(layer, sortOptions), {}};
  }

  std::unique_ptr<Runner> interpret() const override {
    return std::make_unique<HostSort>(layer, sortOptions);
  }

  Layer layer;
  SortOptions sortOptions;
};

} // namespace

std::shared_ptr<Program> sortProgram(const Layer &layer, const SortOptions &options) {
  return share(std::make_shared<SortProgram>(layer, options));
}

// Every block counts all routes, so more blocks speed up only the placing.
std::int64_t sortBlocks(std::int64_t routes) { return std::min<std::int64_t>(cdiv(routes, 1024), 32); }

} // namespace moejit::runtime
