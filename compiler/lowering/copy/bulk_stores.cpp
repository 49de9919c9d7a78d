#include "compiler/lowering/copy/bulk_stores.h"

#include "compiler/analysis.h"
#include "compiler/lowering/lowering.h"
#include "compiler/ordering/attributes.h"

#include <fmt/format.h>

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

/// Orders this thread's accesses to all memory with those of bulk copies.
void fenceProxies(Instructions &emit) { emit.ptx("fence.proxy.async;", {}); }

void awaitWrites(Instructions &emit) { emit.ptx("cp.async.bulk.wait_group 0;", {}); }

} // namespace

int64_t BulkStores::bufferBytes(StoreOp op) const {
  const SharedFormat format = formatOf(op);
  return std::max(format.bytes(), format.slabBytes());
}

// Every thread commits a group for every store, if only an empty one. So all count the buffers alike.
void BulkStores::store(RoleLowering &role, StoreOp op) const {
  Instructions &emit = role.emit;
  const bool blocks = op->hasAttr(kBlockingAttr);
  SharedView view = role.wholeView(role.nextStoreBuffer(op), op.getWindow().getType());
  view.format = formatOf(op);

  emit.ptx(fmt::format("cp.async.bulk.wait_group.read {};", kStoreBuffers - 1), {});
  role.syncRole();
  role.writeShared(view, op.getValue());
  blocks ? fenceProxies(emit) : emit.fenceAsyncProxy();
  role.syncRole();
  startCopies(role, op, view.start);
  emit.ptx("cp.async.bulk.commit_group;", {});
  if (blocks)
    complete(role);
}

void BulkStores::complete(RoleLowering &role) const {
  if (isUsedBy(role)) {
    awaitWrites(role.emit);
    fenceProxies(role.emit);
  }
}

void BulkStores::finishRole(RoleLowering &role) const {
  if (isUsedBy(role))
    awaitWrites(role.emit);
}

bool BulkStores::isUsedBy(RoleLowering &role) const {
  return role.isConsumer() &&
         anyWithin<StoreOp>(role.state.kernel, [&](StoreOp op) { return &storeStrategyOf(op) == this; });
}

} // namespace moejit::compiler
