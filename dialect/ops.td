include "dialect/types.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Tile_Op<string mnemonic, list<Trait> traits = []> : Op<Tile_Dialect, mnemonic, traits>;

class Tile_UnaryOp<string mnemonic, TypeConstraint from, TypeConstraint to> : Tile_Op<mnemonic, [Pure]> {
  let arguments = (ins from:$source);
  let results = (outs to:$result);
  let assemblyFormat = "$source attr-dict `:` qualified(type($source)) `->` qualified(type($result))";
  let hasVerifier = 1;
}

//===--- Kernels ---===//

def Tile_KernelOp : Tile_Op<"kernel", [IsolatedFromAbove, SingleBlock, NoTerminator]> {
  let summary = "A program that every block of a grid runs";
  let description = [{
    The block's arguments are the kernel's, and `names` names them. `warpgroups` groups of 128 threads
    share each tile. `teams` such sets take turns at the items of the persistent loop. `extents` names
    the run-time extents of each argument; those of one name must agree at launch. `evict_first` numbers
    the arguments that L2 should give up first. `widest` limits each argument's accesses to some bytes.
    `target` names the architecture.

    ```mlir
    tile.kernel "copy" ["x"] attributes {warpgroups = 2} {
    ^bb0(%x: !tile.global<?xf32>):
      ...
    }
    ```
  }];
  let arguments = (ins StrAttr:$kernel_name, StrArrayAttr:$names,
      DefaultValuedAttr<I64Attr, "1">:$warpgroups, DefaultValuedAttr<I64Attr, "1">:$teams,
      DefaultValuedAttr<I64Attr, "1">:$blocks_per_sm, DefaultValuedAttr<I64Attr, "1">:$cluster,
      DefaultValuedAttr<I64Attr, "0">:$shared_bytes, OptionalAttr<ArrayAttr>:$extents,
      DefaultValuedAttr<DenseI32ArrayAttr, "{}">:$evict_first,
      DefaultValuedAttr<DenseI32ArrayAttr, "{}">:$widest, OptionalAttr<StrAttr>:$target);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$kernel_name $names attr-dict-with-keyword $region";
  let hasVerifier = 1;
  let hasRegionVerifier = 1;
}

class Tile_GridOp<string mnemonic, list<Trait> traits = []> : Tile_Op<mnemonic, traits # [Pure]> {
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def Tile_ProgramIdOp : Tile_GridOp<"program_id"> {
  let summary = "The index of this block's cluster in the grid";
}

def Tile_ProgramCountOp : Tile_GridOp<"program_count"> {
  let summary = "The number of clusters in the grid";
}

def Tile_ClusterRankOp : Tile_GridOp<"cluster_rank"> {
  let summary = "The index of this block in its cluster";
}

def Tile_TicketsOp : Tile_Op<"tickets"> {
  let summary = "The step of a persistent loop whose programs take their later items from a counter";
  let description = [{
    A program starts at the loop's lower bound. Each further item is the number of programs plus the counter's
    next value. The counter is 0 before the launch, and the last ticket leaves it 0 again. No ticket is taken
    before the previous launch has finished.

    ```mlir
    %step = tile.tickets %counter : !tile.window<i32>
    scf.for %item = %program to %count step %step : i32 { ... } {tile.persistent}
    ```
  }];
  let arguments = (ins Tile_Window:$counter);
  let results = (outs I32:$result);
  let assemblyFormat = "$counter attr-dict `:` qualified(type($counter))";
  let hasVerifier = 1;
}

def Tile_DimOp : Tile_Op<"dim", [Pure]> {
  let summary = "The extent of a global tensor along an axis";
  let description = [{ `%rows = tile.dim %x, 0 : !tile.global<?x64xf32>` }];
  let arguments = (ins Tile_Global:$source, I64Attr:$axis);
  let results = (outs I32:$result);
  let assemblyFormat = "$source `,` $axis attr-dict `:` qualified(type($source))";
  let hasVerifier = 1;
}

def Tile_AwaitOp : Tile_Op<"await"> {
  let summary = "The same tensors, once the previous launch has finished";
  let description = [{
    A kernel that has this op may start while the previous launch on its stream still runs, and lets the
    next one start from here on. A producer waits only if it uses a result. No block ends without waiting.

    `%ready = tile.await %x : (!tile.global<?xf32>) -> !tile.global<?xf32>`
  }];
  let arguments = (ins Variadic<Tile_Global>:$sources);
  let results = (outs Variadic<Tile_Global>:$tensors);
  let assemblyFormat = "$sources attr-dict `:` functional-type($sources, $tensors)";
  let hasVerifier = 1;
}

//===--- Global memory ---===//

def Tile_WindowOp : Tile_Op<"window", [Pure]> {
  let summary = "Names a tile-shaped part of a global tensor";
  let description = [{
    Each axis takes one index. With a positive entry in `spans` it starts that many consecutive
    positions. Otherwise it is one position, which drops the axis, or a vector of positions.

    A negative position, and the part of a span past the end, name nothing: they read as zero and take
    no store.

    ```mlir
    %w = tile.window %x[%rows, %k] spans [0, 64]
        : (!tile.global<?x512xbf16>, tensor<8xi32>, i32) -> !tile.window<8x64xbf16>
    ```
  }];
  let arguments = (ins Tile_Global:$source, Variadic<AnyTypeOf<[I32, 1DTensorOf<[I32]>]>>:$indices,
      DenseI64ArrayAttr:$spans);
  let results = (outs Tile_Window:$result);
  let assemblyFormat = "$source `[` $indices `]` `spans` $spans attr-dict `:` functional-type(operands, results)";
  let extraClassDeclaration = [{
    /// How many positions the index of a source axis names, or 0 if it drops the axis.
    int64_t extent(unsigned axis);
  }];
  let hasVerifier = 1;
}

def Tile_LoadOp : Tile_Op<"load", [MemoryEffects<[MemRead]>]> {
  let summary = "Reads a window into registers; zero where the mask is false";
  let description = [{ `%t = tile.load %w : (!tile.window<8xf32>) -> tensor<8xf32>` }];
  let arguments = (ins Tile_Window:$window, Optional<BoolLike>:$mask);
  let results = (outs Tile_ScalarOrRegisters:$result);
  let assemblyFormat = "$window (`if` $mask^)? attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Tile_PrefetchOp : Tile_Op<"prefetch"> {
  let summary = "Starts to bring a window into L2. It changes no result";
  let description = [{ `tile.prefetch %w : !tile.window<64x64xbf16>` }];
  let arguments = (ins Tile_Window:$window);
  let assemblyFormat = "$window attr-dict `:` qualified(type($window))";
}

def Tile_StoreOp : Tile_Op<"store", [MemoryEffects<[MemWrite]>]> {
  let summary = "Writes a value to a window, where the mask is true";
  let description = [{
    With `bulk`, the value passes through shared memory, from where it is copied in the background. Such a store
    takes no mask, and none of its spans may start below 0 and end above.

    With `combiner`, each element is combined atomically with what the tensor holds. That orders no other access.

    `tile.store %w, %t : (!tile.window<8xf32>, tensor<8xf32>) -> ()`
  }];
  let arguments = (ins Tile_Window:$window, Tile_ScalarOrRegisters:$value, Optional<BoolLike>:$mask,
      UnitAttr:$bulk, OptionalAttr<Tile_CombinerAttr>:$combiner);
  let assemblyFormat = "$window `,` $value (`if` $mask^)? attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Tile_AtomicOp : Tile_Op<"atomic"> {
  let summary = "Combines an integer into one element, once per block, and yields the old value";
  let description = [{
    It releases the block's earlier stores and acquires those of the blocks that came before, so the last
    block to count itself may load what the others stored.

    `%arrived = tile.atomic add %counter, %one : !tile.window<i32>`
  }];
  let arguments = (ins Tile_CombinerAttr:$combiner, Tile_Window:$window, I32:$value);
  let results = (outs I32:$result);
  let assemblyFormat = "$combiner $window `,` $value attr-dict `:` qualified(type($window))";
  let hasVerifier = 1;
}

//===--- Debugging ---===//

def Tile_PrintOp : Tile_Op<"print"> {
  let summary = "Prints a line once per team: the values, with a text before, between and after them";
  let description = [{ `tile.print ["row ", ""] %row : i32` }];
  let arguments = (ins StrArrayAttr:$texts,
      Variadic<AnyTypeOf<[I32, I64, F32, StaticShapeTensorOf<[I32, I64, F32]>]>>:$values);
  let assemblyFormat = "$texts ($values^ `:` type($values))? attr-dict";
  let hasVerifier = 1;
}

def Tile_AssertOp : Tile_Op<"assert"> {
  let summary = "Ends the launch with a message unless every element of the condition is true";
  let description = [{ `tile.assert %ok, "a row is negative" : tensor<8xi1>` }];
  let arguments = (ins BoolLike:$condition, StrAttr:$message);
  let assemblyFormat = "$condition `,` $message attr-dict `:` type($condition)";
}

//===--- Shared memory ---===//

def Tile_RingOp : Tile_Op<"ring", [MemoryEffects<[MemAlloc]>]> {
  let summary = "Declares a ring of `slots` slots; 0 asks for as many as fit";
  let description = [{
    With `overlap`, a loop that only adds products to a tile may start one step's before the previous step's have
    ended. That keeps the tensor cores busy, and holds one more slot.

    Each ring has a producer of its own, unless it names a ring whose producer it shares.

    With `multicast`, the blocks of a cluster fill the ring in step, and read only once what they all fetch. Whether
    a fetch from such a ring runs may not depend on the block's rank.

    `%ring = tile.ring 4`, `%small = tile.ring 2 beside %ring`
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntNonNegative, IntMaxValue<32>]>:$slots, UnitAttr:$overlap,
      Optional<Tile_Ring>:$beside, UnitAttr:$multicast,
      DefaultValuedAttr<I64Attr, "0">:$slot_bytes);
  let results = (outs Tile_Ring:$result);
  let assemblyFormat = "$slots (`beside` $beside^)? attr-dict";
  let extraClassDeclaration = [{
    /// The first of the rings that share this one's producer.
    RingOp leader() { return getBeside() ? getBeside().getDefiningOp<RingOp>().leader() : *this; }
  }];
  let hasVerifier = 1;
}

def Tile_FetchOp : Tile_Op<"fetch"> {
  let summary = "Reads windows into one slot of a ring, ahead of time";
  let description = [{
    A producer runs ahead of the program to make the copies. So neither the windows, nor whether the op
    runs, may depend on a product, on shared memory, on an atomic or on a tensor that the kernel writes.

    `%a = tile.fetch %ring[%w] : (!tile.window<64x64xbf16>) -> !tile.shared<64x64xbf16>`
  }];
  let arguments = (ins Tile_Ring:$ring, Variadic<Tile_Window>:$windows);
  let results = (outs Variadic<Tile_Shared>:$tiles);
  let assemblyFormat = "$ring `[` $windows `]` attr-dict `:` functional-type($windows, $tiles)";
  let hasVerifier = 1;
}

def Tile_StageOp : Tile_UnaryOp<"stage", Tile_Registers, Tile_Shared> {
  let summary = "Copies a tile from registers to shared memory";
  let description = [{ `%s = tile.stage %t : tensor<8x64xbf16> -> !tile.shared<8x64xbf16>` }];
}

def Tile_ReadOp : Tile_UnaryOp<"read", Tile_Shared, Tile_Registers> {
  let summary = "Copies a tile from shared memory to registers, in the layout that its user needs";
  let description = [{ `%t = tile.read %s : !tile.shared<8x64xbf16> -> tensor<8x64xbf16>` }];
}

def Tile_ViewOp : Tile_Op<"view", [Pure]> {
  let summary = "A part of a shared tile, at offsets known at run time";
  let description = [{ `%v = tile.view %s[%c0, %k] : !tile.shared<8x64xbf16> -> !tile.shared<8x16xbf16>` }];
  let arguments = (ins Tile_Shared:$source, Variadic<I32>:$offsets);
  let results = (outs Tile_Shared:$result);
  let assemblyFormat = [{
    $source `[` $offsets `]` attr-dict `:` qualified(type($source)) `->` qualified(type($result))
  }];
  let hasVerifier = 1;
}

//===--- Shapes ---===//

def Tile_IotaOp : Tile_Op<"iota", [Pure]> {
  let summary = "The vector 0, 1, 2, ...";
  let description = [{ `%i = tile.iota : tensor<64xi32>` }];
  let results = (outs 1DTensorOf<[I32]>:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Tile_BroadcastOp : Tile_UnaryOp<"broadcast", Tile_ScalarOrRegisters, Tile_Registers> {
  let summary = "Repeats a scalar, or a tile along its axes of extent 1";
  let description = [{ `%b = tile.broadcast %t : tensor<8x1xf32> -> tensor<8x64xf32>` }];
}

def Tile_ReshapeOp : Tile_UnaryOp<"reshape", Tile_AnyTile, Tile_AnyTile> {
  let summary = "The same elements in row-major order, under another shape";
  let description = [{
    A shared tile keeps its last axis, and must not be a view.

    `%r = tile.reshape %t : tensor<64x8xf32> -> tensor<4x2x8x8xf32>`
  }];
}

def Tile_SplitBitsOp : Tile_UnaryOp<"split_bits", Tile_Registers, Tile_Registers> {
  let summary = "Reads each element's bits as several narrower elements along the last axis, low bits first";
  let description = [{ `%r = tile.split_bits %t : tensor<64x8xi32> -> tensor<64x16xbf16>` }];
}

def Tile_ByteCastOp : Tile_Op<"byte_cast", [Pure, Elementwise]> {
  let summary = "The same bytes under another signedness";
  let description = [{
    `arith` takes only signless integers. The language's `u8` is `ui8`, and its `bool` is `si8` while in memory.

    `%r = tile.byte_cast %t : tensor<64xui8> -> tensor<64xi8>`
  }];
  let arguments = (ins TypeOrValueSemanticsContainer<AnyI8, "bytes">:$source);
  let results = (outs TypeOrValueSemanticsContainer<AnyI8, "bytes">:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
}

def Tile_PermuteBytesOp : Tile_Op<"permute_bytes", [Pure, Elementwise, SameOperandsAndResultType]> {
  let summary = "Picks four of the eight bytes of two words, as PTX's `prmt` does";
  let description = [{
    Each of the selector's four low nibbles makes one byte of the result. Its three low bits number a byte,
    from the lowest of `low` to the highest of `high`. If its top bit is set, that byte's sign bit is repeated.

    `%r = tile.permute_bytes %low, %high, %selector : tensor<64x4xi32>`
  }];
  let arguments = (ins TypeOrValueSemanticsContainer<I32, "i32">:$low, AnyType:$high, AnyType:$selector);
  let results = (outs AnyType:$result);
  let assemblyFormat = "operands attr-dict `:` type($result)";
}

def Tile_TransposeOp : Tile_UnaryOp<"transpose", Tile_Registers, Tile_Registers> {
  let summary = "Swaps the axes of a matrix. No data moves";
  let description = [{ `%r = tile.transpose %t : tensor<64x8xf32> -> tensor<8x64xf32>` }];
}

def Tile_SliceOp : Tile_Op<"slice", [Pure]> {
  let summary = "Consecutive positions along one axis of a tile in registers";
  let description = [{ `%r = tile.slice %t axis 1 from 32 : tensor<8x64xf32> -> tensor<8x32xf32>` }];
  let arguments = (ins Tile_Registers:$source, I64Attr:$axis, I64Attr:$start);
  let results = (outs Tile_Registers:$result);
  let assemblyFormat = "$source `axis` $axis `from` $start attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_ConcatOp : Tile_Op<"concat", [Pure]> {
  let summary = "Joins tiles of one shape along an axis";
  let description = [{ `%r = tile.concat %a, %b axis 0 : (tensor<8xf32>, tensor<8xf32>) -> tensor<16xf32>` }];
  let arguments = (ins Variadic<Tile_Registers>:$sources, I64Attr:$axis);
  let results = (outs Tile_Registers:$result);
  let assemblyFormat = "$sources `axis` $axis attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

//===--- Arithmetic ---===//

def Tile_DotOp : Tile_Op<"dot", [Pure, AttrSizedOperandSegments]> {
  let summary = "`addend + lhs * transpose(rhs)`, in f32, or in i32 for integers";
  let description = [{
    Both operands have the reduction axis last, as weights are stored. If the addend is an accumulator, so is the
    result.

    With scales, each group of columns in a row of an operand is multiplied by a scale of its own. An i8 of an operand
    then holds two E2M1 values, the first in its low bits. Scales of i8 are E8M0 and serve 32 columns. Scales of e4m3
    serve 16 columns of E2M1.

    An operand of 16 bits in shared memory may be marked as transposed. It then has the reduction axis first.

    `%c = tile.dot %a, %b : (!tile.shared<64x32xbf16>, !tile.shared<8x32xbf16>) -> tensor<64x8xf32>`
  }];
  let arguments = (ins Tile_AnyTile:$lhs, Tile_AnyTile:$rhs, Optional<Tile_AnySums>:$addend,
      Optional<Tile_Registers>:$lhs_scales, Optional<Tile_Registers>:$rhs_scales,
      UnitAttr:$transposed_lhs, UnitAttr:$transposed_rhs);
  let results = (outs Tile_AnySums:$result);
  let assemblyFormat = [{
    $lhs `,` $rhs (`,` $addend^)? (`scaled` `by` $lhs_scales^)? (`and` $rhs_scales^)? attr-dict
    `:` functional-type(operands, results)
  }];
  let extraClassDeclaration = [{
    bool isScaled() { return getLhsScales() != nullptr; }
    /// Whether the operands are E2M1.
    bool hasFourBits();
    /// Columns of an operand for each scale.
    int64_t scaleGroup();
    /// Of one row of an operand, along the reduction axis.
    int64_t depthBytes();
  }];
  let hasVerifier = 1;
}

def Tile_ReduceOp : Tile_Op<"reduce", [Pure]> {
  let summary = "Combines a tile along an axis, in a fixed order. A vector gives a scalar";
  let description = [{ `%m = tile.reduce max %t axis 1 : tensor<8x64xf32> -> tensor<8xf32>` }];
  let arguments = (ins Tile_CombinerAttr:$combiner, StaticShapeTensorOf<[F32, I32]>:$source, I64Attr:$axis);
  let results = (outs Tile_ScalarOrRegisters:$result);
  let assemblyFormat = "$combiner $source `axis` $axis attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_CumSumOp : Tile_Op<"cumsum", [Pure, AllTypesMatch<["source", "result"]>]> {
  let summary = "Adds to each element all those before it along an axis, in a fixed order";
  let description = [{ `%s = tile.cumsum %t axis 1 : tensor<8x64xf32>` }];
  let arguments = (ins StaticShapeTensorOf<[F32, I32]>:$source, I64Attr:$axis);
  let results = (outs StaticShapeTensorOf<[F32, I32]>:$result);
  let assemblyFormat = "$source `axis` $axis attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Tile_ClusterSumOp : Tile_Op<"cluster_sum", [AllTypesMatch<["source", "result"]>]> {
  let summary = "Gives each block of a cluster the sum of all their tiles, added in rank order";
  let description = [{ `%total = tile.cluster_sum %part : tensor<64x8xf32>` }];
  let arguments = (ins StaticShapeTensorOf<[F32]>:$source);
  let results = (outs StaticShapeTensorOf<[F32]>:$result);
  let assemblyFormat = "$source attr-dict `:` type($result)";
}

//===--- Tensor memory ---===//

def Tile_ReserveOp : Tile_Op<"reserve", [MemoryEffects<[MemAlloc]>]> {
  let summary = "Starts an accumulator";
  let description = [{
    Without `initial`, the first product overwrites it, so there must be one. `column` is its place in its team's
    part of tensor memory. Without that it takes the next slot of the ring of products, and must be committed.

    `%acc = tile.reserve {column = 0} : () -> !tile.accumulator<128x8xf32>`
  }];
  let arguments = (ins Optional<Tile_Sums>:$initial, OptionalAttr<I64Attr>:$column);
  let results = (outs Tile_Accumulator:$result);
  let assemblyFormat = "($initial^)? attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Tile_CommitOp : Tile_Op<"commit", [AllTypesMatch<["source", "result"]>]> {
  let summary = "Hands a slot of the ring of products to the consumers, as soon as its products are done";
  let description = [{ `%done = tile.commit %acc : !tile.accumulator<128x8xf32>` }];
  let arguments = (ins Tile_Accumulator:$source);
  let results = (outs Tile_Accumulator:$result);
  let assemblyFormat = "$source attr-dict `:` qualified(type($result))";
}

def Tile_CollectOp : Tile_Op<"collect"> {
  let summary = "Waits for an accumulator, moves it to registers, and frees its memory";
  let description = [{
    The `pending` later products of this role stay in flight. Without a source, it takes the next slot that the issuer
    commits.

    `%c = tile.collect %acc : (!tile.accumulator<128x8xf32>) -> tensor<128x8xf32>`
  }];
  let arguments = (ins Optional<Tile_Accumulator>:$source, DefaultValuedAttr<I64Attr, "0">:$pending);
  let results = (outs Tile_Sums:$result);
  let assemblyFormat = "($source^)? attr-dict `:` functional-type(operands, results)";
  let extraClassDeclaration = [{
    bool isFromIssuer();
  }];
  let hasVerifier = 1;
}

//===--- After specialisation ---===//

def Tile_InConsumer : PredOpTrait<"it stands in the consumer role", CPred<"isInConsumer(&$_op)">>;
def Tile_InReader : PredOpTrait<"it stands in the consumer role or in the issuer",
                                CPred<"isInConsumer(&$_op) || isInIssuer(&$_op)">>;
def Tile_InProducer : PredOpTrait<"it stands in a producer role", CPred<"isInProducer(&$_op)">>;

def Tile_RoleOp : Tile_Op<"role", [SingleBlock, NoTerminator, HasParent<"KernelOp">]> {
  let summary = "The part of a kernel that `threads` threads run together, from thread `first` on";
  let description = [{
    The role that starts at thread 0 is the consumer; each team of the kernel runs a copy of it. The
    others share the warpgroup after the last team. They are producers, and last perhaps the `issuer`, which starts
    the products that need nothing from the consumer.

    A kernel that has roles holds only its rings, then the consumer, then the others. Each ring is
    filled by one producer. The consumer, the issuer or both acquire all of its tiles, in the same order.

    `tile.role 128 threads from 256 { ... }`
  }];
  let arguments = (ins I64Attr:$threads, I64Attr:$first, UnitAttr:$issuer);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$threads `threads` `from` $first attr-dict-with-keyword $region";
  let extraClassDeclaration = [{
    bool isConsumer() { return getFirst() == 0; }
    bool isProducer() { return !isConsumer() && !getIssuer(); }
  }];
  let hasVerifier = 1;
}

def Tile_FillOp : Tile_Op<"fill", [Tile_InProducer]> {
  let summary = "The producer's half of a fetch: waits for a free slot and starts the copies";
  let description = [{ `tile.fill %ring[%w] : !tile.window<64x64xbf16>` }];
  let arguments = (ins Tile_Ring:$ring, Variadic<Tile_Window>:$windows);
  let assemblyFormat = "$ring `[` $windows `]` attr-dict `:` qualified(type($windows))";
  let hasVerifier = 1;
}

def Tile_AcquireOp : Tile_Op<"acquire", [Tile_InReader]> {
  let summary = "The consumer's half of a fetch: waits for the next slot to fill";
  let description = [{
    `fence` marks a slot in which threads wrote a tile that the tensor cores read by themselves.

    `%slot, %a = tile.acquire %ring : !tile.shared<64x64xbf16>`
  }];
  let arguments = (ins Tile_Ring:$ring, UnitAttr:$fence);
  let results = (outs Tile_Slot:$slot, Variadic<Tile_Shared>:$tiles);
  let assemblyFormat = "$ring attr-dict `:` qualified(type($tiles))";
  let hasVerifier = 1;
}

def Tile_ReleaseOp : Tile_Op<"release", [Tile_InReader]> {
  let summary = "Hands a slot back to the producer";
  let description = [{ `tile.release %slot` }];
  let arguments = (ins Tile_Slot:$slot);
  let assemblyFormat = "$slot attr-dict";
}

def Tile_NoSlotOp : Tile_Op<"no_slot", [Pure, Tile_InConsumer]> {
  let summary = "A slot whose release does nothing: the one before a loop's first";
  let results = (outs Tile_Slot:$slot);
  let assemblyFormat = "attr-dict";
}

def Tile_DrainOp : Tile_Op<"drain", [AllTypesMatch<["source", "result"]>, Tile_InConsumer]> {
  let summary = "Waits for a product, leaving the `pending` later ones in flight";
  let description = [{ `%done = tile.drain %c pending 1 : tensor<64x8xf32>` }];
  let arguments = (ins 2DTensorOf<[F32, I32]>:$source, ConfinedAttr<I64Attr, [IntNonNegative]>:$pending);
  let results = (outs 2DTensorOf<[F32, I32]>:$result);
  let assemblyFormat = "$source `pending` $pending attr-dict `:` type($result)";
}

def Tile_TeamOp : Tile_GridOp<"team", [Tile_InConsumer]> {
  let summary = "The index of this team of consumers";
}

class Tile_TurnOp<string mnemonic> : Tile_Op<mnemonic, [Tile_InConsumer]> {
  let assemblyFormat = "attr-dict";
  let hasVerifier = 1;
}

def Tile_TakeTurnOp : Tile_TurnOp<"take_turn"> {
  let summary = "Waits until the previous team has acquired its slots, and goes on where it stopped";
  let description = [{ A `tile.pass_turn` in the same block ends the turn. }];
}

def Tile_PassTurnOp : Tile_TurnOp<"pass_turn"> {
  let summary = "Lets the next team acquire slots";
}
