#include "compiler/ordering/overlap_check.h"

#include "compiler/ordering/conflicts.h"
#include "dialect/dependence.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

/// All that producers need: the fetches, and the loads behind their windows and their control flow.
Dependence producersOf(KernelOp kernel) {
  Dependence producers;
  kernel.walk([&](FetchOp fetch) { producers.requireForProducer(fetch); });
  return producers;
}

/// Producers run ahead, so their reads follow no write. Consumers wait for a fetch, though only their own
/// team's, and so a write that comes later in the same iteration follows that.
bool mayOvertake(Conflicts &conflicts, Access read, Access write, bool isReadFirst) {
  bool shareALoop = false;
  for (auto loop = read.op->getParentOfType<scf::ForOp>(); loop; loop = loop->getParentOfType<scf::ForOp>())
    if (loop->isAncestor(write.op)) {
      shareALoop = true;
      if (conflicts.acrossIterations(read, write, loop))
        return true;
    }
  const bool oneTeam = shareALoop || read.op->getParentOfType<KernelOp>().getTeams() == 1;
  return !(isa<FetchOp>(read.op) && isReadFirst && oneTeam) && conflicts.inOneIteration(read, write);
}

LogicalResult refuse(Access access, Access write, StringRef why) {
  InFlightDiagnostic error = access.op->emitOpError(why);
  error.attachNote(write.op->getLoc()) << "this may write the same elements";
  return error;
}

} // namespace

FailureOr<bool> checkOverlaps(KernelOp kernel) {
  Conflicts conflicts(kernel);
  const Dependence producers = producersOf(kernel);
  const Accesses accesses = conflicts.accessesIn(kernel);
  bool independent = true;
  for (const auto [i, write] : llvm::enumerate(accesses)) {
    if (!write.writes())
      continue;
    for (const auto [j, other] : llvm::enumerate(accesses)) {
      // What blocks do to one argument is the template's own affair. So is the order of atomics.
      if (argumentOf(WindowOp(other.window)) == argumentOf(WindowOp(write.window)) ||
          (isa<AtomicOp>(write.op) && isa<AtomicOp>(other.op)))
        continue;
      if (producers.contains(other.op) && mayOvertake(conflicts, other, write, j < i))
        return refuse(other, write, "runs ahead of the kernel's writes");
      if (kernel.getCluster() > 1 && conflicts.acrossRanks(other, write))
        return refuse(other, write, "has no order with the other blocks of its cluster");
      independent = independent && !conflicts.acrossPrograms(other, write);
    }
  }
  return independent;
}

} // namespace moejit::compiler
