// Barriers of all kinds, and fences.

#include "tests/simulator/chain.h"
#include "tests/simulator/statement.h"

namespace moejit::simulator {
namespace {

/// Both `try_wait` and `test_wait` block until they hold, so that a loop around one shows as a deadlock.
Step awaitPhase(Statement &s) {
  s.ignore({"parity"}); // The other form takes what an arrival gave, which is its phase.
  if (s.operandCount() > 3)
    s.list(3); // A time limit.
  auto until = [to = s[0], address = s.address(1), phase = s[2]](Warp &warp, Mask mask) {
    for (Mask rest = mask; rest != 0; rest &= rest - 1) {
      const int lane = warp.currentLane = std::countr_zero(rest);
      if (!warp.shared(address.of(warp, lane)).barrier().hasCompleted(warp[phase][lane]))
        return false;
    }
    warp.forEach(mask, [&](int lane) {
      warp.threads[lane].known.join(warp.shared(address.of(warp, lane)).barrier().published);
      warp[to][lane] = 1;
    });
    return true;
  };
  return {.until = until, .waitsByLane = true};
}

Step memoryBarrier(Statement &s) {
  s.require({"b64"});
  s.ignore({"shared", "shared::cta", "acquire", "release", "cta", "cluster"});
  if (s.takeOneOf({"try_wait", "test_wait"}))
    return awaitPhase(s);
  if (s.take("init"))
    return perLane([address = s.address(0), count = s[1]](Warp &warp, int lane) {
      const auto [memory, offset] = warp.shared(address.of(warp, lane));
      memory.initBarrier(offset, static_cast<std::uint32_t>(warp[count][lane]), warp.cluster->addAgents(1));
    });
  if (s.take("inval"))
    return perLane([address = s.address(0)](Warp &warp, int lane) {
      const auto [memory, offset] = warp.shared(address.of(warp, lane));
      memory.invalidateBarrier(offset);
    });

  const bool acrossCluster = s.take("shared::cluster"), expects = s.take("expect_tx");
  if (!expects)
    s.require({"arrive"});
  const auto state = !expects || s.take("arrive") ? std::optional(s[0]) : std::nullopt;
  const size_t first = state ? 1 : 0;
  const auto amount = s.operandCount() > first + 1 ? std::optional(s[first + 1]) : std::nullopt;
  return perLane([=, address = s.address(first)](Warp &warp, int lane) {
    Barrier &barrier = warp.shared(address.of(warp, lane), acrossCluster).barrier();
    const std::uint32_t count = amount ? warp[*amount][lane] : 1;
    if (expects)
      barrier.expectBytes(count);
    if (state) {
      warp[*state][lane] = barrier.phase();
      warp.threads[lane].release(barrier.arrived);
      barrier.arrive(expects ? 1 : count);
    }
  });
}

bool passes(Warp &warp, Mask mask, Rendezvous &barrier, Word round, int expected) {
  const bool over = barrier.isOver(round, expected);
  if (over)
    warp.acquire(mask, barrier.published);
  return over;
}

Step warpBarrier(Statement &s) {
  s.require({"sync"});
  return {.run = std::mem_fn(&Warp::synchronize), .members = s[0]};
}

Step clusterBarrier(Statement &s) {
  s.ignore({"aligned", "acquire", "release"});
  if (s.take("wait"))
    return {.until =
                [](Warp &warp, Mask mask) {
                  return passes(warp, mask, warp.cluster->barrier, warp.clusterRound,
                                warp.cluster->liveWarps);
                },
            .members = s.allLanes};
  s.require({"arrive"});
  auto run = [](Warp &warp, Mask mask) {
    warp.release(mask, warp.cluster->barrier.released);
    warp.clusterRound = warp.cluster->barrier.round;
    ++warp.cluster->barrier.arrived;
  };
  return {.run = run, .members = s.allLanes};
}

Step blockBarrier(Statement &s) {
  s.ignore({"cta", "aligned"});
  const bool waits = !s.take("arrive");
  if (waits)
    s.require({"sync"});
  auto barrierOf = [name = s[0]](Warp &warp) -> Rendezvous & {
    const std::uint32_t index = warp[name][warp.currentLane];
    if (index >= warp.block->barriers.size())
      fail("there is no barrier {}", index);
    return warp.block->barriers[index];
  };
  const auto threads = s.operandCount() > 1 ? std::optional(s[1]) : std::nullopt;
  auto warpsOf = [=](Warp &warp) {
    const int count =
        threads ? static_cast<int>(warp[*threads][warp.currentLane]) : warp.block->liveWarps * kLanes;
    if (count <= 0 || count % kLanes != 0)
      fail("a barrier cannot count {} threads", count);
    return count / kLanes;
  };
  auto run = [=](Warp &warp, Mask mask) {
    warp.blockRound = barrierOf(warp).round;
    warp.release(mask, barrierOf(warp).released);
    ++barrierOf(warp).arrived;
    barrierOf(warp).isOver(warp.blockRound, warpsOf(warp));
  };
  Step step{.run = run, .members = s.allLanes};
  if (waits)
    step.until = [=](Warp &warp, Mask mask) {
      return passes(warp, mask, barrierOf(warp), warp.blockRound, warpsOf(warp));
    };
  return step;
}

/// A step that matters only between the launches of a chain.
template <typename Function>
Step inChain(Function function) {
  return perLane([=](Warp &warp, int lane) {
    if (Chain *chain = Chain::current())
      function(*chain, warp.threads[lane], warp.block->index);
  });
}

} // namespace

Decoded decodeSynchronisation(Statement &s) {
  if (s.opcode == "mbarrier")
    return memoryBarrier(s);
  if (s.opcode == "bar" && s.take("warp"))
    return warpBarrier(s);
  if (s.opcode == "bar" || s.opcode == "barrier")
    return s.take("cluster") ? clusterBarrier(s) : blockBarrier(s);

  if (s.opcode == "fence" && s.take("proxy")) {
    s.require({"async"});
    s.ignore({"shared::cta", "shared::cluster"});
    return Step{[](Warp &warp, Mask) { warp.block->shared.fenceProxies(); }};
  }

  if (s.opcode == "griddepcontrol" && s.take("wait"))
    return inChain([](Chain &chain, Thread &thread, Word) { chain.await(thread); });
  if (s.opcode == "griddepcontrol" && s.take("launch_dependents"))
    return inChain(std::mem_fn(&Chain::allowNextLaunch));
  if (s.opcode == "fence" && s.take("sc") && s.takeOneOf({"gpu", "sys"}))
    return inChain(std::mem_fn(&Chain::fence));

  // These have nothing to do where only barriers and atomics order a launch's memory, and registers are free.
  if (s.opcode == "fence" || s.opcode == "membar") {
    s.ignore({"acq_rel", "acquire", "release", "cta", "cluster", "gpu", "gl", "sys", "mbarrier_init"});
    return Step();
  }
  if (s.opcode == "nanosleep" && s.take("u32")) {
    s.list(0);
    return Step();
  }
  if (s.opcode == "setmaxnreg" && s.takeOneOf({"inc", "dec"})) {
    s.require({"sync", "aligned", "u32"});
    s.list(0);
    return Step{.members = s.allLanes};
  }
  return std::nullopt;
}

} // namespace moejit::simulator
