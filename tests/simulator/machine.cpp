#include "tests/simulator/machine.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <utility>

namespace moejit::simulator {
namespace {

/// A warp's turn lasts from one step to 2 to this power, so that some warps get far ahead of others.
constexpr int kLongestTurnLog2 = 12;

std::map<std::string, Word> specialRegisters(Word thread, Word threads, Word block, Word cluster,
                                             Word programs) {
  return {{"%tid.x", thread},
          {"%ntid.x", threads},
          {"%laneid", thread % kLanes},
          {"%ctaid.x", block},
          {"%nctaid.x", programs * cluster},
          {"%nctaid.y", 1},
          {"%nctaid.z", 1},
          {"%clusterid.x", block / cluster},
          {"%nclusterid.x", programs},
          {"%cluster_ctarank", block % cluster},
          {"%cluster_nctarank", cluster},
          {"%globaltimer", 0}};
}

void start(Warp &warp, Cluster &cluster, Block &block, int index) {
  const Launch &launch = cluster.launch;
  std::vector<Lanes> registers = std::move(warp.registers);
  warp = Warp();
  warp.cluster = &cluster;
  warp.block = &block;
  warp.index = index;
  warp.alive = lowBits(std::min(kLanes, launch.signature.threads - (index * kLanes)));
  warp.paths = {{0, warp.alive}};
  warp.registers = std::move(registers);
  warp.registers.resize(launch.code.initial.size());
  for (Register i = 0; i < warp.registers.size(); ++i)
    warp[i].fill(launch.code.initial[i]);
  for (const Register symbol : launch.code.sharedSymbols)
    warp[symbol].fill(warp[symbol][0] | block.rank << kRankShift);
  const auto first = specialRegisters(static_cast<Word>(index) * kLanes, launch.signature.threads,
                                      block.index, launch.signature.cluster, launch.programs);
  for (const auto &[name, special] : launch.code.specials)
    if (name == "%tid.x" || name == "%laneid")
      std::iota(warp[special].begin(), warp[special].end(), first.at(name));
    else
      warp[special].fill(first.at(name));
  for (Thread &thread : warp.threads)
    thread.now.agent = cluster.addAgents(2);
  ++block.liveWarps;
  ++cluster.liveWarps;
}

std::string locate(const Warp &warp, int lane, int step) {
  const Code &code = warp.cluster->launch.code;
  return fmt::format("block {}, thread {}, {}", warp.block->index, (warp.index * kLanes) + lane,
                     code.describeLine(code.steps[step].line));
}

/// Runs a path's step, unless it has to wait. Gives the lanes that took part.
std::optional<Mask> attempt(Warp &warp, Warp::Path &path, const Step &step) {
  Mask active = path.waiting;
  if (active == 0) {
    active =
        !step.guard ? path.lanes : path.lanes & (warp.where(*step.guard) ^ (step.negated ? ~Mask{0} : 0));
    if (active == 0)
      return 0;
    warp.currentLane = std::countr_zero(active);
    if (step.members) {
      const Mask members = warp[*step.members][warp.currentLane] & warp.alive;
      if ((members & ~path.lanes) != 0)
        return std::nullopt;
      if (members != active)
        fail("lanes {:#x} execute an instruction that is meant for lanes {:#x}", active, members);
    }
    if (step.run)
      step.run(warp, active);
  }
  path.waiting = step.until && !step.until(warp, active) ? active : 0;
  return path.waiting == 0 ? std::optional(active) : std::nullopt;
}

void leave(Warp &warp, Mask lanes) {
  warp.forEach(lanes, [&](int lane) {
    if (warp.bulkStores[lane].isInFlight())
      fail("the thread exits with a bulk store in flight");
  });
  warp.alive &= ~lanes;
  if (warp.alive != 0)
    return;
  --warp.cluster->liveWarps;
  if (--warp.block->liveWarps > 0)
    return;
  if (warp.block->shared.awaitsBytes())
    fail("the block exits while a barrier still expects bytes");
  if (warp.block->shared.awaitsCommit())
    fail("the block exits while a commit has yet to arrive at one of its barriers");
  if (warp.block->tensor.holdsColumns())
    fail("the block exits without releasing its tensor memory");
}

/// Lanes rejoin where they meet, and the path that is furthest behind goes first to make that likely.
void regroup(std::vector<Warp::Path> &paths) {
  std::erase_if(paths, [](const Warp::Path &path) { return path.lanes == 0; });
  std::ranges::sort(paths, {}, [](const Warp::Path &path) { return std::pair(path.step, path.waiting); });
  for (auto i = std::ssize(paths) - 1; i > 0; --i)
    if (paths[i].step == paths[i - 1].step && paths[i].waiting == 0) {
      paths[i - 1].lanes |= paths[i].lanes;
      paths.erase(paths.begin() + i);
    }
}

/// Takes one step on the first path that can. Gives whether anything changed.
bool advance(Warp &warp) {
  for (Warp::Path &path : warp.paths) {
    const int at = path.step;
    const Step &step = warp.cluster->launch.code.steps[at];
    warp.currentLine = step.line;
    try {
      const Mask waited = path.waiting;
      const std::optional<Mask> active = attempt(warp, path, step);
      if (!active && path.waiting == waited)
        continue;
      if (!active)
        return true;
      ++path.step;
      if (step.target && *active != 0) {
        path.lanes &= ~*active;
        if (*step.target == Step::kExit)
          leave(warp, *active);
        else
          warp.paths.push_back({*step.target, *active});
      }
    } catch (const Error &error) {
      fail("{}\n  {}", error.what(), locate(warp, warp.currentLane, at));
    }
    if (step.target || warp.paths.size() > 1)
      regroup(warp.paths);
    return true;
  }
  return false;
}

/// Lanes that rejoined in different rounds of a loop wait for different phases, and one need not wait for
/// all.
bool releaseLanes(Warp &warp) {
  for (Warp::Path &path : warp.paths) {
    const Step &step = warp.cluster->launch.code.steps[path.step];
    Mask over = 0;
    for (int lane = 0; step.waitsByLane && lane < kLanes; ++lane)
      if (const Mask own = path.waiting & Mask{1} << lane; own != 0 && step.until(warp, own))
        over |= own;
    if (over != 0) {
      path.lanes &= ~over;
      path.waiting &= ~over;
      warp.paths.push_back({path.step + 1, over});
      regroup(warp.paths);
      return true;
    }
  }
  return false;
}

[[noreturn]] void reportDeadlock(const std::vector<Warp> &warps) {
  std::string places;
  for (const Warp &warp : warps)
    for (const Warp::Path &path : warp.paths)
      places += "\n  " + locate(warp, std::countr_zero(path.lanes), path.step);
  fail("deadlock: no warp can move{}", places);
}

void interleave(Cluster &cluster, std::vector<Warp> &warps, std::mt19937_64 &random) {
  std::vector<size_t> order(warps.size());
  std::iota(order.begin(), order.end(), 0);
  while (cluster.liveWarps > 0) {
    std::ranges::shuffle(order, random);
    bool moved = false;
    for (const size_t i : order)
      for (int turn = 1 << (random() % (kLongestTurnLog2 + 1)); turn > 0 && advance(warps[i]); --turn)
        moved = true;
    if (!moved && std::ranges::none_of(warps, releaseLanes))
      reportDeadlock(warps);
  }
}

} // namespace

bool isSpecialRegister(const std::string &name) { return specialRegisters(0, 1, 0, 1, 1).contains(name); }

Mask Warp::where(Register predicate) const {
  Mask mask = 0;
  for (int lane = 0; lane < kLanes; ++lane)
    mask |= (registers[predicate][lane] & 1) << lane;
  return mask;
}

void Warp::synchronize(Mask mask) {
  Clock all;
  release(mask, all);
  acquire(mask, all);
}

Word Warp::uniform(Register name, int bits) const {
  const Lanes &values = registers[name];
  if (std::ranges::any_of(values, [&](Word word) { return ((word ^ values[0]) & lowBits(bits)) != 0; }))
    fail("the lanes disagree about an operand");
  return values[0] & lowBits(bits);
}

std::vector<Word> Warp::multicast(Word address, std::optional<Register> receivers) const {
  if (!receivers)
    return {address};
  std::vector<Word> addresses;
  for (Word rest = registers[*receivers][currentLane] & lowBits(16); rest != 0; rest &= rest - 1)
    addresses.push_back((address & lowBits(kRankShift)) | static_cast<Word>(std::countr_zero(rest))
                                                              << kRankShift);
  return addresses;
}

Warp::SharedAddress Warp::shared(Word address, bool acrossCluster) const {
  const Word rank = (address & lowBits(32)) >> kRankShift;
  if (acrossCluster ? rank >= cluster->blocks.size() : rank != block->rank)
    fail("out of bounds: {:#x} is not in this {}'s shared memory", address & lowBits(32),
         acrossCluster ? "cluster" : "block");
  Block &owner = cluster->blocks[rank];
  if (owner.liveWarps == 0)
    fail("an access to the shared memory of block {}, which has exited", owner.index);
  return {owner.shared, address & lowBits(kRankShift)};
}

void execute(Launch &launch, Word seed) {
  const compiler::Signature &signature = launch.signature;
  std::mt19937_64 random(seed);
  std::vector<Word> programs(launch.programs);
  std::iota(programs.begin(), programs.end(), 0);
  std::ranges::shuffle(programs, random);

  const int warpsPerBlock = (signature.threads + kLanes - 1) / kLanes;
  std::vector<Warp> warps(static_cast<size_t>(warpsPerBlock) * signature.cluster);
  for (const Word program : programs) {
    Cluster cluster{launch, static_cast<std::uint32_t>(program)};
    for (Word rank = 0, size = signature.cluster; rank < size; ++rank)
      cluster.blocks.push_back({(program * size) + rank, rank,
                                SharedMemory(launch.code.dynamicSharedStart + signature.sharedBytes)});
    for (int i = 0; i < std::ssize(warps); ++i)
      start(warps[i], cluster, cluster.blocks[i / warpsPerBlock], i % warpsPerBlock);
    interleave(cluster, warps, random);
  }
}

} // namespace moejit::simulator
