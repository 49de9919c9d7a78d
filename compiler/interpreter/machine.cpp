#include "compiler/interpreter/machine.h"

#include "compiler/checkpoint.h"
#include "compiler/dtypes.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/TypeSwitch.h"

#include <barrier>
#include <cstring>
#include <fmt/format.h>
#include <future>
#include <mutex>

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

/// What the blocks of one cluster share. They run side by side, as they wait for each other.
struct Cluster {
  Cluster(int size, const Printer &print) : barrier(size), tiles(size), print(print) {}

  std::barrier<> barrier;
  std::vector<Cells> tiles;
  const Printer &print;
  std::mutex atomics; ///< Also held while a line is printed.
};

struct Place {
  int program, programs, rank;
};

/// One block of the grid.
class Machine {
public:
  Machine(KernelOp kernel, std::span<const KernelArgument> arguments, Place place, Cluster &cluster)
      : kernel(kernel), arguments(arguments), place(place), cluster(cluster) {}

  void run() {
    const llvm::scope_exit leave([&] { cluster.barrier.arrive_and_drop(); });
    for (auto [value, argument] : llvm::zip(kernel.getBody()->getArguments(), arguments)) {
      if (const auto *integer = std::get_if<int32_t>(&argument))
        values[value] = {Cell{*integer}};
      if (const auto *real = std::get_if<float>(&argument))
        values[value] = {Cell::of(*real)};
    }
    run(*kernel.getBody());
  }

private:
  int64_t integer(Value value) const { return values.at(value)[0].integer; }
  const Tensor &tensorOf(Value value) const {
    return std::get<Tensor>(arguments[argumentOf(value).getArgNumber()]);
  }
  std::string nameOf(Value tensor) const {
    return cast<StringAttr>(KernelOp(kernel).getNames()[argumentOf(tensor).getArgNumber()]).str();
  }
  void define(Value value, Cells cells) { values[value] = std::move(cells); }

  void pass(ValueRange sources, ValueRange targets) {
    auto copies = llvm::map_to_vector(sources, [&](Value source) { return values.at(source); });
    for (auto [target, cells] : llvm::zip(targets, copies))
      define(target, std::move(cells));
  }

  void run(Block &block) {
    for (Operation &op : block)
      step(&op);
  }

  void step(Operation *op) {
    llvm::TypeSwitch<Operation *>(op)
        .Case<WindowOp, RingOp, AwaitOp, PrefetchOp>([](auto) {})
        .Case([&](ProgramIdOp id) { define(id, {Cell{place.program}}); })
        .Case([&](ProgramCountOp count) { define(count, {Cell{place.programs}}); })
        .Case([&](TicketsOp tickets) { dealOut(tickets); })
        .Case([&](ClusterRankOp rank) { define(rank, {Cell{place.rank}}); })
        .Case([&](DimOp dim) { define(dim, {Cell{tensorOf(dim.getSource()).shape.at(dim.getAxis())}}); })
        .Case([&](LoadOp load) { define(load, read(op, load.getWindow(), load.getMask())); })
        .Case([&](StoreOp store) {
          if (const std::optional<Combiner> combiner = store.getCombiner()) {
            combineInto(store, *combiner);
            return;
          }
          if (store.getBulk())
            expectNoSpanAcrossZero(store);
          write(op, store.getWindow(), store.getMask(), values.at(store.getValue()));
        })
        .Case([&](FetchOp fetch) {
          for (auto [tile, window] : llvm::zip(fetch.getTiles(), fetch.getWindows()))
            define(tile, read(op, window, nullptr));
        })
        .Case([&](AtomicOp atomic) {
          const std::scoped_lock lock(cluster.atomics);
          define(atomic, read(op, atomic.getWindow(), nullptr));
          const Cell updated =
              combine(atomic.getCombiner(), false, values.at(atomic)[0], values.at(atomic.getValue())[0]);
          write(op, atomic.getWindow(), nullptr, {updated});
        })
        .Case([&](PrintOp print) {
          const std::scoped_lock lock(cluster.atomics);
          if (cluster.print)
            cluster.print(lineOf(print, operandsOf(op)));
        })
        .Case([&](AssertOp assertion) {
          if (llvm::any_of(values.at(assertion.getCondition()), [](Cell cell) { return cell.integer == 0; }))
            fault(op, fmt::format("{} (in program {})", assertion.getMessage().str(), place.program));
        })
        .Case([&](ClusterSumOp sum) { define(sum, clusterSum(sum)); })
        .Case([&](scf::ForOp loop) { iterate(loop); })
        .Case([&](scf::IfOp branch) {
          run(branch->getRegion(integer(branch.getCondition()) != 0 ? 0 : 1).front());
        })
        .Case([&](scf::YieldOp yield) { pass(yield.getOperands(), yield->getParentOp()->getResults()); })
        .Default([&](Operation *) { define(op->getResult(0), compute(op, operandsOf(op))); });
  }

  SmallVector<const Cells *> operandsOf(Operation *op) const {
    return llvm::map_to_vector(op->getOperands(), [&](Value value) { return &values.at(value); });
  }

  void combineInto(StoreOp op, Combiner combiner) const {
    const DType dtype = tensorOf(op.getWindow()).dtype;
    const std::vector<char *> pointers =
        addresses(op, op.getWindow().getDefiningOp<WindowOp>(), op.getMask());
    const std::scoped_lock lock(cluster.atomics);
    for (auto [cell, pointer] : llvm::zip(values.at(op.getValue()), pointers))
      if (int64_t bits = 0; pointer) {
        std::memcpy(&bits, pointer, sizeOf(dtype));
        bits = encode(dtype, combine(combiner, dtype != DType::I32, decode(dtype, bits), cell));
        std::memcpy(pointer, &bits, sizeOf(dtype));
      }
  }

  int64_t counterOf(Operation *op, Value window) const {
    if (!addresses(op, window.getDefiningOp<WindowOp>(), nullptr)[0])
      fault(op, fmt::format("a counter must be an element of {}, but its index is negative", nameOf(window)));
    return read(op, window, nullptr)[0].integer;
  }

  /// Programs that are equally fast take their tickets in turn.
  void dealOut(TicketsOp op) {
    if (const int64_t first = counterOf(op, op.getCounter()); first != 0)
      fault(op, fmt::format("a counter of tickets must be 0 at the launch, but is {}", first));
    define(op, {Cell{place.programs}});
  }

  void expectNoSpanAcrossZero(StoreOp op) const {
    auto window = op.getWindow().getDefiningOp<WindowOp>();
    for (auto [start, length] : llvm::zip(window.getIndices(), window.getSpans()))
      if (length > 0 && integer(start) < 0 && integer(start) + length > 0)
        fault(op, fmt::format("a span of a bulk store cannot start below 0, but this one starts at {}",
                              integer(start)));
  }

  void iterate(scf::ForOp loop) {
    const int64_t stop = integer(loop.getUpperBound()), stride = integer(loop.getStep());
    if (stride < 1)
      fault(loop, fmt::format("a step must be positive, but is {}", stride));
    pass(loop.getInitArgs(), loop.getResults());
    for (int64_t i = integer(loop.getLowerBound()); i < stop; i += stride) {
      if (loop->hasAttr(kWhileAttr) && integer(loop.getResult(0)) == 0)
        return;
      if (interpreterCheckpoint)
        interpreterCheckpoint();
      define(loop.getInductionVar(), {Cell{i}});
      pass(loop.getResults(), loop.getRegionIterArgs());
      run(*loop.getBody());
    }
  }

  Cells clusterSum(ClusterSumOp op) {
    cluster.tiles[place.rank] = values.at(op.getSource());
    cluster.barrier.arrive_and_wait();
    Cells total = cluster.tiles[0];
    for (const Cells &tile : llvm::drop_begin(cluster.tiles)) {
      if (tile.size() != total.size())
        fault(op, "every block of a cluster must reach the same cluster_sum");
      for (auto [sum, part] : llvm::zip(total, tile))
        sum = combine(Combiner::Add, true, sum, part);
    }
    cluster.barrier.arrive_and_wait();
    cluster.tiles[place.rank].clear();
    return total;
  }

  /// The address of each element of a window, or null where it names nothing.
  std::vector<char *> addresses(Operation *op, WindowOp window, Value mask) const {
    const Tensor &tensor = tensorOf(window);
    std::vector<char *> pointers{static_cast<char *>(tensor.data)};
    const Cells *wanted = mask ? &values.at(mask) : nullptr;
    for (auto [axis, value, span] : llvm::enumerate(window.getIndices(), window.getSpans())) {
      const Cells &index = values.at(value);
      const int64_t count = span > 0 ? span : std::ssize(index), extent = tensor.shape.at(axis);
      const int64_t stride = tensor.strides.at(axis) * sizeOf(tensor.dtype);
      std::vector<char *> inner(pointers.size() * count);
      for (int64_t i = 0; i < std::ssize(inner); ++i) {
        const int64_t position = span > 0 ? index[0].integer + (i % count) : index[i % count].integer;
        char *outer = pointers[i / count];
        if (position >= extent && span == 0 && outer && !isMaskedOut(wanted, i, inner.size()))
          fault(op, fmt::format("index {} is outside axis {} of {}, which has {} positions", position, axis,
                                nameOf(window), extent));
        inner[i] = outer && position >= 0 && position < extent ? outer + (position * stride) : nullptr;
      }
      pointers = std::move(inner);
    }
    for (size_t i = 0; wanted && i < pointers.size(); ++i)
      pointers[i] = (*wanted)[i].integer != 0 ? pointers[i] : nullptr;
    return pointers;
  }

  /// Whether a mask is false in all of one of `parts` equal parts.
  static bool isMaskedOut(const Cells *mask, size_t part, size_t parts) {
    const size_t size = mask ? mask->size() / parts : 0;
    return mask &&
           llvm::none_of(ArrayRef(*mask).slice(part * size, size), [](Cell cell) { return cell.integer; });
  }

  Cells read(Operation *op, Value window, Value mask) const {
    const DType dtype = tensorOf(window).dtype;
    const std::vector<char *> pointers = addresses(op, window.getDefiningOp<WindowOp>(), mask);
    Cells cells(pointers.size());
    for (auto [cell, pointer] : llvm::zip(cells, pointers))
      if (int64_t bits = 0; pointer) {
        std::memcpy(&bits, pointer, sizeOf(dtype));
        cell = decode(dtype, bits);
      }
    return cells;
  }

  void write(Operation *op, Value window, Value mask, const Cells &cells) const {
    const DType dtype = tensorOf(window).dtype;
    const std::vector<char *> pointers = addresses(op, window.getDefiningOp<WindowOp>(), mask);
    for (auto [cell, pointer] : llvm::zip(cells, pointers))
      if (pointer) {
        const int64_t bits = encode(dtype, cell);
        std::memcpy(pointer, &bits, sizeOf(dtype));
      }
    // One store has no order within itself, so a GPU may keep either value.
    if (llvm::any_of(window.getDefiningOp<WindowOp>().getIndices(), inRegisters))
      for (auto [cell, pointer] : llvm::zip(cells, pointers))
        if (const int64_t bits = encode(dtype, cell);
            pointer && std::memcmp(pointer, &bits, sizeOf(dtype)) != 0)
          fault(op,
                fmt::format("this scatter gives two different values to one element of {}", nameOf(window)));
  }

  KernelOp kernel;
  std::span<const KernelArgument> arguments;
  Place place;
  Cluster &cluster;
  DenseMap<Value, Cells> values;
};

} // namespace

void interpret(KernelOp kernel, std::span<const KernelArgument> arguments, int programs,
               const Printer &print) {
  const auto size = static_cast<int>(kernel.getCluster());
  for (int program = 0; program < programs; ++program) {
    Cluster cluster(size, print);
    auto runBlock = [&](int rank) { Machine(kernel, arguments, {program, programs, rank}, cluster).run(); };
    std::vector<std::future<void>> peers;
    for (int rank = 1; rank < size; ++rank)
      peers.push_back(std::async(std::launch::async, runBlock, rank));
    runBlock(0);
    for (std::future<void> &peer : peers)
      peer.get();
  }
}

} // namespace moejit::compiler
