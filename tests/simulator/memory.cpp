#include "tests/simulator/memory.h"

#include "runtime/support/tensors.h"
#include "tests/simulator/chain.h"

#include <algorithm>
#include <utility>

namespace moejit::simulator {
namespace {

/// Of a barrier's arrivals and of its bytes.
constexpr std::int64_t kLargestCount = (1 << 20) - 1;

void poison(std::byte *start, Word bytes) {
  for (Word i = 0; i < bytes; ++i)
    start[i] = static_cast<std::byte>(i % 2 == 0 ? kPoison : kPoison >> 8);
}

} // namespace

void checkAligned(Word address, Word alignment) {
  if ((address & (alignment - 1)) != 0)
    fail("misaligned address: {:#x} is no multiple of {}", address, alignment);
}

void GlobalMemory::add(const compiler::Signature::Argument &declared, const Tensor &tensor) {
  Region &region = regions.emplace_back(Region{declared.name,
                                               declared.written,
                                               static_cast<std::byte *>(tensor.data),
                                               static_cast<Word>(runtime::spannedBytes(tensor)),
                                               static_cast<Word>(sizeOf(tensor.dtype)),
                                               {}});
  for (int axis = 0; axis < tensor.rank; ++axis)
    if (tensor.shape[axis] > 1 && tensor.strides[axis] > 0)
      region.axes.emplace_back(tensor.strides[axis] * sizeOf(tensor.dtype), tensor.shape[axis]);
  std::ranges::sort(region.axes, std::greater());
  for (; !region.axes.empty() && region.axes.back().first <= region.run; region.axes.pop_back())
    region.run += region.axes.back().first * (region.axes.back().second - 1);
}

bool GlobalMemory::Region::holds(Word address, Word bytes) const {
  Word offset = offsetOf(address);
  if (offset >= span)
    return false;
  for (const auto &[stride, extent] : axes)
    offset -= std::min(offset / stride, extent - 1) * stride;
  return offset + bytes <= run;
}

std::byte *GlobalMemory::at(Word address, Word bytes, Word alignment, bool writes) const {
  checkAligned(address, alignment);
  // Arguments may overlap, so any one that allows the access will do.
  for (const Region &region : regions)
    if ((region.written || !writes) && region.holds(address, bytes))
      return region.start + region.offsetOf(address);
  if (regions.empty())
    fail("out of bounds: the kernel has no tensor");
  auto offsetIn = [&](const Region &region) { return region.offsetOf(address); };
  const Region &nearest = *std::ranges::min_element(regions, {}, offsetIn);
  if (nearest.holds(address, bytes))
    fail("a store to {}, which the signature does not mark as written", nearest.name);
  fail("out of bounds: the {} bytes at {} + {} are not elements of an argument", bytes, nearest.name,
       static_cast<std::int64_t>(offsetIn(nearest)));
}

void GlobalMemory::note(Word address, Word bytes, const Access &access) {
  if (const Chain *chain = Chain::current())
    chain->check(address, bytes, access);
  // Reads of what the launch cannot write need no history.
  const auto written = std::ranges::find_if(regions, [&](const Region &region) {
    return region.written && (region.offsetOf(address) < region.span || -region.offsetOf(address) < bytes);
  });
  if (written == regions.end())
    return;
  if (const auto race = history.add(address, bytes, access))
    fail("race: nothing orders the {} of {} + {} after the {} in PTX line {}{}", nameOf(access.use),
         written->name, static_cast<std::int64_t>(written->offsetOf(race->address)), nameOf(race->use),
         race->line, race->agent.cluster == access.issuer.now.agent.cluster ? "" : " of another program");
  if (access.use == Use::Write)
    released.erase(released.lower_bound(address), released.lower_bound(address + bytes));
}

Barrier::Barrier(std::int64_t arrivals, Agent agent) : arrivals(arrivals), pending(arrivals), agent(agent) {
  if (arrivals < 1 || arrivals > kLargestCount)
    fail("a barrier cannot count {} arrivals", arrivals);
}

void Barrier::expectWaitedFor() const {
  if (waitedFor < completed)
    fail("an arrival comes before any wait has seen the last phase end");
}

void Barrier::addPending() {
  expectWaitedFor();
  ++pending;
}

void Barrier::arrive(std::int64_t count) {
  expectWaitedFor();
  pending -= count;
  if (pending < 0)
    fail("more arrivals than the barrier's {} in one phase", arrivals);
  completeIfDue();
}

void Barrier::arriveLater(const std::function<void()> &work) {
  // On a GPU it may come at once.
  expectWaitedFor();
  if (++lateArrivals > pending)
    fail("an arrival comes before any wait has seen the last phase end");
  defer([this, work] {
    work();
    --lateArrivals;
    arrive();
  });
}

void Barrier::expectBytes(std::int64_t count) {
  bytes += count;
  if (std::abs(bytes) > kLargestCount)
    fail("a barrier cannot count {} bytes", bytes);
  completeIfDue();
}

void Barrier::completeIfDue() {
  if (pending == 0 && bytes == 0) {
    pending = arrivals;
    arrived.advance(endOfPhase());
    published = arrived;
    ++completed;
  }
}

bool Barrier::hasCompleted(Word parity) {
  auto isOver = [&] { return ((completed ^ parity) & 1) != 0; };
  auto work = deferred.begin();
  for (; !isOver() && work != deferred.end(); ++work)
    (*work)();
  deferred.erase(deferred.begin(), work);
  if (isOver())
    waitedFor = completed;
  return isOver();
}

SharedMemory::SharedMemory(Word end)
    : content(end), visibleAfter((end / kChunkBytes) + 1), writableAfter(visibleAfter) {
  poison(content.data(), end);
}

std::byte *SharedMemory::at(Word address, Word bytes, Word alignment) {
  checkAligned(address, alignment);
  if (address < kSharedStart || address + bytes > content.size())
    fail("out of bounds: the {} bytes at {} are outside the {} of shared memory", bytes,
         static_cast<std::int64_t>(address - kSharedStart), content.size() - kSharedStart);
  return &content[address];
}

std::byte *SharedMemory::claim(Word address, Word bytes, Word alignment) {
  std::byte *start = at(address, bytes, alignment);
  poison(start, bytes);
  return start;
}

const std::byte *SharedMemory::fencedChunk(Word address, std::string_view reader) {
  const std::byte *chunk = at(address, kChunkBytes, kChunkBytes);
  if (visibleAfter[address / kChunkBytes] > proxyFences)
    fail("{} reads the bytes at {}, which a thread has written since the last fence.proxy.async", reader,
         address - kSharedStart);
  return chunk;
}

void SharedMemory::expectReadsFenced(Word address, Word bytes) const {
  for (Word chunk = address; chunk < address + bytes; chunk += kChunkBytes)
    if (writableAfter[chunk / kChunkBytes] > proxyFences)
      fail("a box overwrites the bytes at {}, which a thread has read since the last fence.proxy.async",
           chunk - kSharedStart);
}

void SharedMemory::note(Word address, Word bytes, const Access &access) {
  if (const auto race = history.add(address, bytes, access))
    fail("race: nothing orders the {} of the bytes at {} after the {} in PTX line {}", nameOf(access.use),
         race->address - kSharedStart, nameOf(race->use), race->line);
}

void SharedMemory::initBarrier(Word address, std::int64_t arrivals, Agent agent) {
  claim(address, 8, 8);
  barriers.insert_or_assign(address, Barrier(arrivals, agent));
}

void SharedMemory::invalidateBarrier(Word address) {
  if (barrier(address).awaitsLateArrival())
    fail("a commit has yet to arrive at the barrier at {}", address - kSharedStart);
  barriers.erase(address);
}

Barrier &SharedMemory::barrier(Word address) {
  // A barrier's own bytes stay poison, so a store that would corrupt it shows.
  const bool intact = std::memcmp(at(address, 8, 8), &kPoison, 8) == 0;
  const auto found = barriers.find(address);
  if (found == barriers.end() || !intact)
    fail("the barrier at {} is {}", address - kSharedStart, intact ? "not initialised" : "overwritten");
  return found->second;
}

bool SharedMemory::awaitsBytes() const {
  return std::ranges::any_of(barriers, [](const auto &entry) { return entry.second.awaitsBytes(); });
}

bool SharedMemory::awaitsCommit() const {
  return std::ranges::any_of(barriers, [](const auto &entry) { return entry.second.awaitsLateArrival(); });
}

} // namespace moejit::simulator
