// Groups the routes by expert and cuts each group into tiles, in the format of lib/schedule.tile. It also
// sets the counters of tickets to 0.
//
// No block may wait for another, so every block counts all routes, and then places its own share of them. The
// order within an expert varies from run to run. No result depends on it, since a route's row never meets
// another.
//
// The runtime defines:
//   EXPERTS, GLOBAL_EXPERTS, TOPK   as E, GLOBAL_EXPERTS and TOPK in lib/layer.tile
//   BLOCK_M, SOLE_LOCAL_ROUTE       as in lib/tiling.tile and lib/schedule.tile
//   THREADS, Id                     the size of a block, and the type of the expert ids
//   DEPENDENT_LAUNCH                whether the target has programmatic dependent launch (PDL)
//   FOLLOWS_OWN_LAUNCH              whether the previous launch is the layer's own, which prepares the input
//   NEXT_READS_IDS                  whether the next launch reads the ids early; see lib/head_start.tile
//   LISTS_SLOTS                     whether the combine needs the slot of each route

constexpr int kWarps = THREADS / 32;
constexpr int kBatch = 8; // loads in flight per thread
constexpr int kExpertsPerThread = (EXPERTS + THREADS - 1) / THREADS;

__device__ int localExpert(Id id, const int *expertMap) {
  if (id < 0 || id >= (GLOBAL_EXPERTS > 0 ? GLOBAL_EXPERTS : EXPERTS))
    return -1;
  const int expert = GLOBAL_EXPERTS > 0 ? expertMap[id] : static_cast<int>(id);
  return expert < EXPERTS ? expert : -1;
}

/// Calls `visit(route, expert)` for each route in [begin, end) whose expert is on this rank.
template <typename Visit>
__device__ void visitRoutes(const Id *ids, const int *expertMap, int begin, int end, Visit visit) {
  for (int first = begin + threadIdx.x; first < end; first += kBatch * THREADS) {
    Id batch[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      batch[i] = first + i * THREADS < end ? ids[first + i * THREADS] : -1;
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      if (const int expert = localExpert(batch[i], expertMap); expert >= 0)
        visit(first + i * THREADS, expert);
  }
}

/// SOLE_LOCAL_ROUTE if no other route of the token is local, else 0.
__device__ int soleRouteMark(const Id *ids, const int *expertMap, int route) {
  if (SOLE_LOCAL_ROUTE == 0)
    return 0;
  int local = 0;
#pragma unroll 16
  for (int choice = 0; choice < TOPK; ++choice)
    local += localExpert(ids[route / TOPK * TOPK + choice], expertMap) >= 0;
  return local == 1 ? SOLE_LOCAL_ROUTE : 0;
}

__device__ long long warpInclusiveSum(long long value) {
  for (int distance = 1; distance < 32; distance *= 2) {
    const long long lower = __shfl_up_sync(~0U, value, distance);
    value += threadIdx.x % 32 >= distance ? lower : 0;
  }
  return value;
}

/// The sum of `value` over the threads before this one.
__device__ long long blockExclusiveSum(long long value) {
  __shared__ long long warpTotals[kWarps];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const long long inWarp = warpInclusiveSum(value);
  if (lane == 31)
    warpTotals[warp] = inWarp;
  __syncthreads();
  return inWarp - value + __shfl_sync(~0U, warpInclusiveSum(lane < warp ? warpTotals[lane] : 0), 31);
}

__device__ int tilesFor(int routes) { return (routes + BLOCK_M - 1) / BLOCK_M; }

extern "C" __global__ void __launch_bounds__(THREADS)
    sort_routes(const Id *ids, int routeCount,
#if GLOBAL_EXPERTS > 0
                const int *expertMap,
#endif
#if LISTS_SLOTS
                int *slots, int /*routeCount*/,
#endif
                int *tickets, int counterCount, int4 *tiles, int /*tile rows*/, unsigned /*their stride*/,
                int *routes, int /*routeCount*/) {
#if GLOBAL_EXPERTS == 0
  const int *expertMap = nullptr;
#endif
  // `earlier` counts each expert's routes before this block's share, and `later` counts its other routes.
  // After the scan, `earlier` holds the expert's next slot for this block to fill.
  extern __shared__ int counts[];
  int *earlier = counts, *later = counts + EXPERTS;
  for (int i = threadIdx.x; i < 2 * EXPERTS; i += THREADS)
    counts[i] = 0;
  __syncthreads();
  // If the previous launch is the layer's own, it has waited for the ids, and touches nothing that is written
  // here. So a fence is enough, which pairs with the fence that followed that wait. Otherwise that is this
  // launch's fence to run, for a next launch that reads the ids before its own wait. The last warp does it,
  // which has the fewest routes, and the others let that launch start only after the next barrier.
#if DEPENDENT_LAUNCH
  constexpr bool kHandsOver = NEXT_READS_IDS && !FOLLOWS_OWN_LAUNCH;
  if (FOLLOWS_OWN_LAUNCH)
    asm volatile("fence.sc.gpu;" ::: "memory");
  else
    asm volatile("griddepcontrol.wait;" ::: "memory");
  const bool isLastWarp = threadIdx.x / 32 == kWarps - 1;
  if (kHandsOver && isLastWarp)
    asm volatile("fence.sc.gpu;" ::: "memory");
  if (!kHandsOver || isLastWarp)
    asm volatile("griddepcontrol.launch_dependents;");
#endif

  const int share = (routeCount + gridDim.x - 1) / gridDim.x;
  const int begin = min(routeCount, blockIdx.x * share), end = min(routeCount, begin + share);
  visitRoutes(ids, expertMap, 0, routeCount,
              [&](int route, int expert) { atomicAdd(counts + (route < begin ? 0 : EXPERTS) + expert, 1); });
  __syncthreads();
#if DEPENDENT_LAUNCH
  if (kHandsOver)
    asm volatile("griddepcontrol.launch_dependents;");
#endif

  // One scan serves two sums: tiles in the high word, slots in the low one.
  const int firstExpert = threadIdx.x * kExpertsPerThread,
            lastExpert = min(EXPERTS, firstExpert + kExpertsPerThread);
  long long own = 0;
  for (int expert = firstExpert; expert < lastExpert; ++expert) {
    const int count = earlier[expert] + later[expert];
    own += (static_cast<long long>(tilesFor(count)) << 32) + count;
  }
  const long long before = blockExclusiveSum(own);
  int tile = static_cast<int>(before >> 32), slot = static_cast<int>(before);
  for (int expert = firstExpert; expert < lastExpert; ++expert) {
    const int count = earlier[expert] + later[expert];
    for (int i = blockIdx.x; i < tilesFor(count); i += gridDim.x)
      tiles[1 + tile + i] = make_int4(expert, slot + i * BLOCK_M, min(BLOCK_M, count - i * BLOCK_M), 0);
    earlier[expert] += slot;
    tile += tilesFor(count);
    slot += count;
  }
  if (blockIdx.x == 0 && threadIdx.x == THREADS - 1)
    tiles[0] = make_int4(tile, 0, 0, 0);
  for (int i = threadIdx.x; blockIdx.x == 0 && i < counterCount; i += THREADS)
    tickets[i] = 0;
  __syncthreads();

  visitRoutes(ids, expertMap, begin, end, [&](int route, int expert) {
    const int own = atomicAdd(earlier + expert, 1);
    routes[own] = route + soleRouteMark(ids, expertMap, route);
#if LISTS_SLOTS
    slots[route] = own;
#endif
  });
  // The next launch waits only for this one, so this one must outlast the one before it.
#if DEPENDENT_LAUNCH && FOLLOWS_OWN_LAUNCH
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
