#include "tests/simulator/chain.h"

#include "runtime/support/tensors.h"

#include <algorithm>

namespace moejit::simulator {
namespace {

/// A thread comes after these once it has waited, fenced, or done both in that order. Barriers pass them on
/// like any other event.
constexpr Event kEndOfEarlierLaunches{{UINT32_MAX, 0}, 1}, kFence{{UINT32_MAX, 1}, 1},
    kHandOver{{UINT32_MAX, 2}, 1};

thread_local Chain *living = nullptr;

} // namespace

Chain::Chain() { living = this; }
Chain::~Chain() { living = nullptr; }
Chain *Chain::current() { return living; }

void Chain::add(const std::string &name, const Tensor &tensor, bool isWritten) {
  const auto start = reinterpret_cast<Word>(tensor.data);
  inUse.push_back({name, start, start + runtime::spannedBytes(tensor), isWritten});
}

void Chain::addWritten(const std::string &name, const Tensor &tensor) {
  add(name, tensor, true);
  inUse.push_back({"any of its inputs", 0, UINT64_MAX, false});
}

void Chain::start(const compiler::Signature &signature) {
  hasWaited = false;
  handsOver.clear();
  if (!signature.startsEarly)
    inUse.clear();
}

void Chain::await(Thread &thread) {
  thread.known.advance(kEndOfEarlierLaunches);
  hasWaited = true;
}

void Chain::fence(Thread &thread, Word block) {
  thread.known.advance(kFence);
  if (thread.comesAfter(kEndOfEarlierLaunches)) {
    thread.known.advance(kHandOver);
    handsOver.try_emplace(block, true);
  }
}

// Any one thread speaks for its block.
void Chain::allowNextLaunch(const Thread &thread, Word block) {
  if (!thread.comesAfter(kHandOver))
    handsOver[block] = false;
}

void Chain::check(Word address, Word bytes, const Access &access) const {
  if (access.issuer.comesAfter(kEndOfEarlierLaunches))
    return;
  const bool writes = access.use != Use::Read;
  for (const InUse &memory : inUse)
    if ((writes || memory.isWritten) && address < memory.end && memory.start < address + bytes &&
        !(memory.isHandedOver && access.issuer.comesAfter(kFence)))
      fail("race: a {} comes before griddepcontrol.wait, but an earlier launch {} it as {}",
           writes ? "write" : "read", memory.isWritten ? "writes" : "reads", memory.name);
}

void Chain::finish(const compiler::Signature &signature, runtime::Arguments arguments) {
  // The next launch waits only for this one.
  if (!inUse.empty() && !hasWaited)
    fail("the grid starts early and ends without griddepcontrol.wait, so earlier launches may outlast it");
  if (std::ranges::any_of(handsOver, [](const auto &block) { return block.second; }))
    for (InUse &memory : inUse)
      memory.isHandedOver = true;
  for (size_t i = 0; i < arguments.size(); ++i)
    if (const auto *tensor = std::get_if<Tensor>(&arguments[i]))
      add(fmt::format("{} of {}", signature.arguments[i].name, signature.name), *tensor,
          signature.arguments[i].written);
}

} // namespace moejit::simulator
