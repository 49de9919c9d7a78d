include "mlir/Pass/PassBase.td"

// A pass on one kernel. `needs` is the `Stage` (kernel_pass.h) that the kernel must have reached.
class KernelPass<string name, string needs>
    : PassBase<name, "::moejit::compiler::KernelPass<::moejit::compiler::Stage::" # needs # ">">;

// The passes stand in the order in which `addKernelPasses` runs them.

def FoldTransposes : KernelPass<"fold-transposes", "Sequential"> {
  let summary = "Let the tensor cores read a transposed operand as it lies in shared memory";
  let description = [{
    Applies to an operand of 16 bits that is the transpose of a shared tile, or of a load, which is then staged as it
    is. Any other transposed operand passes through registers, one element at a time.

    ```mlir
    %o = tile.dot %p, %v {transposed_rhs} : (tensor<64x32xbf16>, !tile.shared<32x128xbf16>) -> tensor<64x128xf32>
    ```
  }];
}

def ChooseCopies : KernelPass<"choose-copies", "Sequential"> {
  let summary = "Choose how each fetched window is copied";
  let description = [{
    Each fetched window gets the best `FetchStrategy` that the target has and that accepts the window: multicast
    for what the blocks of a cluster share through a multicast ring, TMA for other aligned ranges, `cp.async` for
    gathers, and plain loads for what is narrower than 4 bytes.

    Refuses a fetch from a multicast ring that has nothing to multicast, and a bulk store that no `StoreStrategy`
    accepts.

    ```mlir
    %w = tile.window %x[%m, %k] spans [64, 64] {tile.copy = "tma"} : ...
    ```
  }];
}

def PlaceAccumulators : KernelPass<"place-accumulators", "CopiesChosen"> {
  let summary = "Keep sums of products in tensor memory, on a target that has it";
  let description = [{
    Products that only add to one another, also across the steps of a loop, share an accumulator from a `tile.reserve`
    to a `tile.collect`. Those that need only fetched tiles end in a `tile.commit`, which gives them to the issuer. The
    kernel's `tile.tensor_memory` says how its columns are divided.

    Changes nothing if the accumulators do not fit, or if the target cannot sum their type there. The kernel then
    multiplies in registers. Refuses a product with scales that the target cannot run.
  }];
}

def SpecializeRoles : KernelPass<"specialize-roles", "CopiesChosen"> {
  let summary = "Split the program into producers and a consumer (warp specialisation)";
  let description = [{
    Leaves the kernel's body as its rings, one consumer role and the producer roles that fill the rings. Each
    role holds only the ops that its effects depend on. A `tile.fetch` becomes a `tile.fill` in a producer and
    a `tile.acquire` in the consumer. What a `tile.commit` depends on goes to one more role, the issuer, which
    acquires the tiles of its products itself. With several teams, the items of persistent loops are dealt out to them.
    A loop with tickets keeps its bounds, since its items are dealt out as they are taken.

    Refuses a kernel with more rings, threads or blocks in a cluster than the target allows.
  }];
}

def AssignLayouts : KernelPass<"assign-layouts", "Specialized"> {
  let summary = "Decide which thread holds which element of each tile";
  let description = [{
    Gives every tile in registers a `#tile.layout` that its users accept, and stages the operands of products
    that have to come from shared memory.

    Instructions of 128 rows have a layout of their own. A kernel in which that would meet another gets instructions
    of 64 rows instead.

    Two layouts that meet are an error, never a silent round trip through shared memory.
  }];
}

def SinkIntoBranches : KernelPass<"sink-into-branches", "LaidOut"> {
  let summary = "Keep what only a branch needs out of the registers of a loop before it";
  let description = [{
    Where a branch follows a loop, moves the arithmetic and the loads that only the branch uses into it. A load
    does not move past a store or an atomic.
  }];
}

def LimitWork : KernelPass<"limit-work", "LaidOut"> {
  let summary = "Refuse a kernel that would take long to compile";
  let description = [{
    Estimates the instructions in one thread's code, and compares them with the kernel's `max_instructions`.
    Changes nothing.
  }];
}

def PlaceWaits : KernelPass<"place-waits", "LaidOut"> {
  let summary = "Wait for products and release slots";
  let description = [{
    Drains each product just before its result is used, and releases each slot just after its last use. No
    product is in flight across control flow, unless it is into tensor memory. Such a product is marked
    `tile.blocking` if it could outlast a staged operand.
  }];
}

def OverlapSteps : KernelPass<"overlap-steps", "WaitsPlaced"> {
  let summary = "Keep a product in flight from one step of a loop into the next";
  let description = [{
    In each loop that only adds products of rings marked `overlap` to a tile, lets one step's products run on
    into the next step, which then releases their slots. Does nothing where the target's `MmaStrategy` is not
    asynchronous.
  }];
}

def OrderAccesses : KernelPass<"order-accesses", "LaidOut"> {
  let summary = "Keep a block's accesses to global memory in the program's order";
  let description = [{
    Marks the ops that need a barrier before them with `tile.after_team` or `tile.after_all_teams`, and makes
    teams take turns at what their items may share. A bulk store that may conflict with any access is marked
    `tile.blocking`.

    Refuses a kernel whose teams take turns in a loop with tickets and again in a later loop.
  }];
}

def AllocateShared : KernelPass<"allocate-shared", "WaitsPlaced"> {
  let summary = "Lay out shared memory";
  let description = [{
    Gives a `tile.offset` to everything in shared memory. A ring that asks for 0 slots gets as many as fit. The
    bulk stores of a team share two buffers.

    Refuses a kernel that needs more shared memory than the target has, or that would wait for a slot which it
    holds itself.
  }];
}

// `compile` does the work of the next two by plain calls. They are passes for the sake of `tile-opt`.

def SetTarget : Pass<"set-target", "::moejit::tile::KernelOp"> {
  let summary = "Name the GPU architecture to compile for";
  let description = [{ Sets the kernel's `target`. A kernel that names none is compiled for sm_90a. }];
  let options = [Option<"architecture", "arch", "std::string", /*default=*/"", "Such as sm_80">];
}

def LowerToNvvm : Pass<"lower-to-nvvm", "::mlir::ModuleOp"> {
  let summary = "Lower each kernel to one thread's code, after all passes if it has no roles yet";
  let description = [{
    Replaces each kernel with an `llvm.func` whose body is in the `arith`, `scf`, LLVM and NVVM dialects. The
    module's `tile.target` then names the architecture, which all its kernels must share.
  }];
}
