#include "tests/simulator/tensor_memory.h"

#include "tests/simulator/machine.h"

#include <algorithm>

namespace moejit::simulator {

Word TensorMemory::allocate(Word columns) {
  constexpr Word kFewestColumns = 32;
  if (!mayAllocate)
    fail("an allocation follows relinquish_alloc_permit");
  if (!std::has_single_bit(columns) || columns < kFewestColumns || columns > mostColumns)
    fail("an allocation takes a power of two from {} to {} columns, but asks for {}", kFewestColumns,
         mostColumns, columns);
  const Word end = held.empty() ? kColumns : held.begin()->first;
  if (end < columns)
    fail("deadlock: the block itself holds the columns that it waits for");
  mostColumns = held[end - columns] = columns;
  cells.resize(kLaneCount * kColumns);
  for (Word lane = 0; lane < kLaneCount; ++lane)
    std::fill_n(&(*this)[{lane, end - columns}], columns, static_cast<std::uint32_t>(kPoison | 0x00FF00FF));
  return end - columns;
}

void TensorMemory::release(Cell first, Word columns, const Access &access) {
  const auto found = held.find(first.column);
  if (first.lane != 0 || found == held.end() || found->second != columns)
    fail("the {} columns at {} are not an allocation", columns, first.column);
  for (Word lane = 0; lane < kLaneCount; lane += kLaneGroup)
    note({lane, first.column}, columns, access);
  held.erase(found);
}

void TensorMemory::note(Cell first, Word columns, const Access &access) {
  auto holdsAll = [&](const auto &entry) {
    return entry.first <= first.column && first.column + columns <= entry.first + entry.second;
  };
  if (first.lane % kLaneGroup != 0 || first.lane >= kLaneCount || std::ranges::none_of(held, holdsAll))
    fail("out of bounds: the {} columns at {}, from lane {}, are not allocated tensor memory", columns,
         first.column, first.lane);
  if (const auto race = history.add((first.lane / kLaneGroup * kColumns) + first.column, columns, access))
    fail("race: nothing orders the {} of column {} of tensor memory after the {} in PTX line {}",
         nameOf(access.use), race->address % kColumns, nameOf(race->use), race->line);
}

Event TensorQueue::start(Cluster &cluster, Kind kind) {
  if (!firstAgent)
    firstAgent = cluster.addAgents(counts.size());
  ++counts.at(static_cast<size_t>(kind));
  return lastOf(kind);
}

Event TensorQueue::lastOf(Kind kind) const {
  const Agent first = firstAgent.value_or(Agent{});
  const auto index = static_cast<std::uint32_t>(kind);
  return {{first.cluster, first.index + index}, counts.at(index)};
}

void TensorQueue::finishFirst(size_t count) {
  for (; finished < count; ++finished)
    std::exchange(deferred[finished], nullptr)();
}

void TensorQueue::noteWait(Event over) {
  fenced.advance(over);
  waited.advance(over);
}

Thread TensorQueue::viewOfProduct(const Thread &thread) const {
  Thread seen = view(thread);
  seen.known.advance(lastOf(Kind::Copy));
  return seen;
}

Thread TensorQueue::viewOfAccumulator(const Thread &thread, Word address, Word shape) {
  Thread seen = viewOfProduct(thread);
  const auto [last, isFirst] = lastProducts.try_emplace({address, shape});
  if (!isFirst)
    seen.known.advance(last->second);
  last->second = lastOf(Kind::Product);
  return seen;
}

} // namespace moejit::simulator
