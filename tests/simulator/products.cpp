// The tensor cores. In `mma` and `wgmma` alike, a warp multiplies 16 rows by some columns over 32 bytes of
// depth.

#include "tests/simulator/descriptors.h"
#include "tests/simulator/statement.h"

namespace moejit::simulator {
namespace {

constexpr size_t kRows = 16;

Element takeElement(Statement &s) {
  const std::optional<std::string_view> name = s.takeName({"f16", "bf16", "e4m3", "e2m1", "s8", "u8"});
  if (!name)
    fail("products of this type are not modelled");
  return Element(*name);
}

using Column = std::array<float, kRows>;

/// `wgmma` adds FP8 products to a sum by aligning them all to the largest, and keeps 14 bits of each and of
/// the result. The ISA does not say so, but hardware shows it.
void addTruncated(std::span<const Column> terms, Column &sums) {
  constexpr std::uint32_t kExponent = 0x7F800000, kKept = 0xFFFFFC00;
  Column largest = sums, units, inverses, counts{};
  for (const Column &term : terms)
    for (size_t row = 0; row < kRows; ++row)
      largest[row] = std::max(std::abs(largest[row]), std::abs(term[row]));
  for (size_t row = 0; row < kRows; ++row) {
    units[row] =
        std::bit_cast<float>(std::bit_cast<std::uint32_t>(std::max(largest[row], 0x1p-100F)) & kExponent) *
        0x1p-13F;
    inverses[row] = 1 / units[row];
  }
  auto add = [&](const Column &term) {
    for (size_t row = 0; row < kRows; ++row) {
      // Beside 1.5 * 2^23 a float has no fraction. Unlike a cast, this keeps a NaN.
      const float size = std::abs(term[row]) * inverses[row], whole = size + 0x1.8p23F - 0x1.8p23F;
      counts[row] += std::copysign(whole > size ? whole - 1 : whole, term[row]);
    }
  };
  add(sums);
  std::ranges::for_each(terms, add);
  for (size_t row = 0; row < kRows; ++row)
    sums[row] = std::bit_cast<float>(std::bit_cast<std::uint32_t>(counts[row] * units[row]) & kKept);
}

/// Lane 4g + t holds columns 2t and 2t + 1 of rows g and g + 8, in four registers for each eight columns.
Word &accumulatorOf(std::vector<Lanes> &accumulators, size_t row, size_t column) {
  return accumulators[(column / 8 * 4) + (row / 8 * 2) + (column % 2)][(row % 8 * 4) + (column % 8 / 2)];
}

struct Multiplier {
  explicit Multiplier(Statement &s)
      : total(s.takeType()), left(takeElement(s)), right(takeElement(s)),
        truncates(s.opcode == "wgmma" && total.kind == Type::Float && left.depth() == kDepthBytes) {
    if (total.bits != 32)
      fail("only 32-bit accumulators are modelled");
  }

  void accumulate(const Lines &a, const Lines &b, std::vector<Lanes> &accumulators) const {
    std::array<Column, kDepthBytes> byDepth, terms;
    const size_t depth = left.depth();
    for (size_t k = 0; k < depth; ++k)
      for (size_t row = 0; row < kRows; ++row)
        byDepth[k][row] = sign * left.at(a[row], k);
    for (size_t column = 0; column < b.size(); ++column) {
      auto wordOf = [&](size_t row) -> Word & { return accumulatorOf(accumulators, row, column); };
      Column sums{}, floats;
      for (size_t k = 0; k < depth; ++k) {
        const float factor = right.at(b[column], k);
        for (size_t row = 0; row < kRows; ++row)
          sums[row] += terms[k][row] = byDepth[k][row] * factor;
      }
      for (size_t row = 0; row < kRows; ++row)
        floats[row] =
            std::bit_cast<float>(static_cast<std::uint32_t>(wordOf(row))) + (truncates ? 0 : sums[row]);
      if (truncates)
        addTruncated(terms, floats);
      for (size_t row = 0; row < kRows; ++row)
        wordOf(row) = total.kind == Type::Float
                          ? std::bit_cast<std::uint32_t>(floats[row])
                          : static_cast<std::uint32_t>(wordOf(row)) + static_cast<std::int32_t>(sums[row]);
    }
  }

  Type total;
  Element left, right;
  bool truncates;
  float sign = 1;
};

/// Lane 4g + t holds bytes 4t to 4t + 3 of line g. Further registers go on by 8 lines, and then by 16 bytes.
Lines fromFragment(const Warp &warp, const std::vector<Register> &words) {
  const size_t groups = words.size() / 2;
  Lines lines(8 * groups);
  for (size_t i = 0; i < words.size(); ++i)
    for (size_t lane = 0; lane < kLanes; ++lane)
      std::memcpy(&lines[(i % groups * 8) + (lane / 4)][(i / groups * 16) + (lane % 4 * 4)],
                  &warp[words[i]][lane], 4);
  return lines;
}

std::vector<Lanes> copyOf(const Warp &warp, const std::vector<Register> &names) {
  std::vector<Lanes> values;
  values.reserve(names.size());
  for (const Register name : names)
    values.push_back(warp[name]);
  return values;
}

Step warpProduct(Statement &s) {
  const Multiplier multiplier(s);
  s.takeType();
  s.require({"sync", "aligned", "row", "col", fmt::format("m16n8k{}", multiplier.left.depth())});
  auto run = [=, d = s.list(0, 4), a = s.list(1, 4), b = s.list(2, 2), c = s.list(3, 4)](Warp &warp, Mask) {
    std::vector<Lanes> accumulators = copyOf(warp, c);
    multiplier.accumulate(fromFragment(warp, a), fromFragment(warp, b), accumulators);
    for (size_t i = 0; i < d.size(); ++i)
      warp[d[i]] = accumulators[i];
  };
  return {run};
}

/// One operand's scales in a block-scaled `mma`: a word in each thread, and the selectors of byte and thread.
struct ScaleOperand {
  ScaleOperand(Statement &s, size_t index, Element type, size_t count)
      : words(s[index]), bytes(type, count, s.constant(index + 1, 0)), thread(s.constant(index + 1, 1)) {}

  Register words;
  ScaleBytes bytes;
  Word thread;
};

Step scaledWarpProduct(Statement &s) {
  const bool hasFourBits = !s.take("kind::mxf8f6f4");
  const size_t count =
      size_t{1} << s.takeOneOf({"scale_vec::1X", "scale_vec::2X", "scale_vec::4X"}).value_or(0);
  const Element element(hasFourBits ? "e2m1" : "e4m3"), scale(s.takeName({"ue8m0", "ue4m3"}).value_or("?"));
  const std::string_view type = hasFourBits ? "e2m1" : "e4m3";
  s.require(
      {"sync", "aligned", "row", "col", "f32", type, type, "f32", fmt::format("m16n8k{}", element.depth())});
  s.ignore({"kind::mxf4", "kind::mxf4nvf4"});
  const ScaleOperand ofRows(s, 4, scale, count), ofColumns(s, 6, scale, count);
  if (ofRows.thread > 1 || ofColumns.thread > 3)
    fail("a quad has no such thread to take scales from");
  return {[=, d = s.list(0, 4), a = s.list(1, 4), b = s.list(2, 2), c = s.list(3, 4)](Warp &warp, Mask) {
    const Lines rows = fromFragment(warp, a), columns = fromFragment(warp, b);
    std::vector<Lanes> accumulators = copyOf(warp, c);
    for (size_t row = 0; row < rows.size(); ++row)
      for (size_t column = 0; column < columns.size(); ++column) {
        const Word rowWord = warp[ofRows.words][(row % 8 * 4) + (row / 8) + (2 * ofRows.thread)],
                   columnWord = warp[ofColumns.words][(column * 4) + ofColumns.thread];
        Word &sum = accumulatorOf(accumulators, row, column);
        sum = std::bit_cast<std::uint32_t>(
            kF32.decode(sum) + ScaleBytes::dot(element.valuesOf(rows[row]), ofRows.bytes.of(rowWord),
                                               element.valuesOf(columns[column]),
                                               ofColumns.bytes.of(columnWord)));
      }
    for (size_t i = 0; i < d.size(); ++i)
      warp[d[i]] = accumulators[i];
  }};
}

Step warpgroupProduct(Statement &s) {
  Multiplier multiplier(s);
  const size_t columns = 2 * s.list(0).size();
  s.require({"mma_async", fmt::format("m64n{}k{}", columns, multiplier.left.depth())});
  if (multiplier.total.kind == Type::Float)
    multiplier.sign = s.constant(4) == s.constant(5) ? 1 : -1;
  const bool inShared = s.list(1).size() == 1, mayTranspose = s.operandCount() > 6;
  const bool transposesLeft = mayTranspose && inShared && s.constant(6) != 0,
             transposesRight = mayTranspose && s.constant(inShared ? 7 : 6) != 0;
  return {[=, d = s.list(0), a = s.list(1, inShared ? 1 : 4), b = s[2], keeps = s[3]](Warp &warp, Mask) {
    // The operands must be there at the start, and stay until the wait. The first lane stands for its warp.
    auto read = [&warp, atStart = warp.threads[0], line = warp.currentLine](Word address) {
      SharedMemory &memory = warp.block->shared;
      const std::byte *chunk = memory.chunkForProduct(address);
      memory.note(address, kChunkBytes, {Use::Read, atStart, warp.threads[0].now, line});
      return chunk;
    };
    auto work = [multiplier, columns, transposesLeft, transposesRight, read = std::move(read),
                 firstRow = warp.index % 4 * kRows, fragment = inShared ? Lines() : fromFragment(warp, a),
                 left = inShared ? warp.uniform(a[0], 64) : 0, right = warp.uniform(b, 64),
                 overwrites = warp.uniform(keeps, 1) == 0](std::vector<Lanes> &totals) {
      if (overwrites)
        std::ranges::fill(totals, Lanes{});
      auto linesOf = [&](Word bits, bool transposed, size_t first, size_t count) {
        const Descriptor descriptor = Descriptor::ofWgmma(bits);
        if (!transposed)
          return descriptor.readByDepth(read, first, count);
        const Lines all = descriptor.readAcross(read, first + count, /*elementBytes=*/2);
        return Lines(all.begin() + static_cast<std::ptrdiff_t>(first), all.end());
      };
      multiplier.accumulate(fragment.empty() ? linesOf(left, transposesLeft, firstRow, kRows) : fragment,
                            linesOf(right, transposesRight, 0, columns), totals);
    };
    warp.products.push(warp, d, std::move(work));
  }};
}

Step warpgroupInstruction(Statement &s) {
  s.require({"sync", "aligned"});
  if (s.take("fence"))
    return {};
  if (s.take("commit_group"))
    return {[](Warp &warp, Mask) { warp.products.commit(); }};
  if (s.take("wait_group"))
    return {[newest = s.constant(0)](Warp &warp, Mask) { warp.products.finishAllGroupsBut(warp, newest); }};
  return warpgroupProduct(s);
}

/// What an accumulator holds while its product is in flight.
struct Ticket {
  static constexpr std::uint8_t kMark = 0xA5;

  std::uint32_t poison = static_cast<std::uint32_t>(kPoison);
  std::uint16_t product = 0;
  std::uint8_t accumulator = 0, mark = kMark;
};

bool holdsTicket(const Lanes &lanes) { return std::bit_cast<Ticket>(lanes[0]).mark == Ticket::kMark; }

} // namespace

void ProductQueue::push(Warp &warp, const std::vector<Register> &accumulators, Work work) {
  Ticket ticket{.product = static_cast<std::uint16_t>(finished + products.size())};
  products.push_back({copyOf(warp, accumulators), std::move(work)});
  for (const Register name : accumulators) {
    warp[name].fill(std::bit_cast<Word>(ticket));
    holders.push_back(name);
    ++ticket.accumulator;
  }
}

void ProductQueue::noteMove(const Warp &warp, Register to) {
  if (holdsTicket(warp[to]))
    holders.push_back(to);
}

void ProductQueue::finishAllGroupsBut(Warp &warp, size_t newest) {
  size_t count = 0;
  for (; groups.size() > newest; groups.pop_front())
    count = groups.front() - finished;
  auto redeem = [&](Lanes &lanes) {
    const auto ticket = std::bit_cast<Ticket>(lanes[0]);
    if (const std::uint16_t index = ticket.product - finished; holdsTicket(lanes) && index < count)
      lanes = products[index].accumulators[ticket.accumulator];
  };
  for (size_t i = 0; i < products.size(); ++i) {
    std::ranges::for_each(products[i].accumulators, redeem);
    if (i < count)
      products[i].work(products[i].accumulators);
  }
  for (const Register name : holders)
    redeem(warp[name]);
  std::erase_if(holders, [&](Register name) { return !holdsTicket(warp[name]); });
  std::ranges::sort(holders);
  holders.erase(std::ranges::unique(holders).begin(), holders.end());
  products.erase(products.begin(), products.begin() + static_cast<std::ptrdiff_t>(count));
  finished += count;
}

Decoded decodeProduct(Statement &s) {
  if (s.opcode != "mma" && s.opcode != "wgmma")
    return std::nullopt;
  Step step = s.opcode == "wgmma"     ? warpgroupInstruction(s)
              : s.take("block_scale") ? scaledWarpProduct(s)
                                      : warpProduct(s);
  step.members = s.allLanes;
  return step;
}

} // namespace moejit::simulator
