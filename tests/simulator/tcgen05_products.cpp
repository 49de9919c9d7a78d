// `tcgen05.mma` within one block, without sparsity.

#include "tests/simulator/tcgen05.h"

#include <numeric>

namespace moejit::simulator {
namespace {

using Matrix = std::vector<std::vector<float>>; ///< By row of A, or by column of B.

/// In the order of `kindOf`'s names.
enum class Kind : std::uint8_t { F16, I8, F8F6F4, Mxf8F6F4, Mxf4, Mxf4Nvf4 };

Kind kindOf(Statement &s) {
  const auto named = s.takeOneOf(
      {"kind::f16", "kind::i8", "kind::f8f6f4", "kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"});
  if (!named)
    fail("this kind of product is not modelled");
  return static_cast<Kind>(*named);
}

/// What an instruction descriptor says of one operand.
struct OperandFormat {
  std::string_view type;
  bool negated, transposed;
  Word firstScaleByte;
};

class Instruction {
public:
  /// `scaleGroup` is the elements that share a scale, or 0.
  Instruction(Kind kind, Word scaleGroup, Word bits)
      : kind(kind), scaleGroup(scaleGroup), bits(bits),
        rows(scaleGroup > 0 ? field(27, 2) * 128 : field(24, 5) * 16), columns(field(17, 6) * 8),
        a{typeAt(7), field(13, 1) != 0, field(15, 1) != 0, field(29, 2)},
        b{typeAt(10), field(14, 1) != 0, field(16, 1) != 0, field(4, 2)} {
    // The bits that are reserved, or that ask for what the kind lacks or for what is not modelled.
    const Word unused = isDense4Bit() ? 0x8701'904F : scaleGroup > 0 ? 0x8700'004F : 0xE080'004F;
    if ((bits & (unused | (kind == Kind::I8 ? 0x6000 : 0))) != 0)
      refuse("has a bit that must be 0");
    if (scaleGroup == 0 && field(4, 2) != (kind == Kind::I8 ? 2 : 1))
      refuse("needs a 32-bit accumulator of its kind");
    if (scaleGroup > 0 && field(23, 1) == 0 && scaleGroup != 16)
      refuse("needs UE8M0 scales for groups of 32");
    const Word columnStep = kind == Kind::I8 && columns > 32 ? 16 : 8;
    if ((rows != 64 && rows != 128) || columns == 0 || columns > 256 || columns % columnStep != 0)
      refuse(fmt::format("has the shape {} by {}", rows, columns));
  }

  bool isDense4Bit() const { return kind == Kind::Mxf4 || kind == Kind::Mxf4Nvf4; }
  /// With 64 rows, each quarter has 16.
  Word laneOf(Word row) const { return rows == 64 ? (row / 16 * kLanes) + (row % 16) : row; }
  Word shape() const { return (rows << 16) + columns; }

  ScaleBytes scalesOf(const OperandFormat &operand) const {
    return {Element(field(23, 1) == 1 ? "ue8m0" : "ue4m3"), (isDense4Bit() ? 64 : 32) / scaleGroup,
            operand.firstScaleByte};
  }

  Kind kind;
  Word scaleGroup, bits, rows, columns;
  OperandFormat a, b;

private:
  Word field(int first, int count) const { return bits >> first & lowBits(count); }

  [[noreturn]] void refuse(std::string_view why) const {
    fail("the instruction descriptor {:#010x} {}", bits, why);
  }

  std::string_view typeAt(int first) const {
    const Word code = field(first, 3);
    if (kind == Kind::F16 && code < 2)
      return code == 0 ? "f16" : "bf16";
    if (kind == Kind::I8 && code < 2)
      return code == 0 ? "u8" : "s8";
    if ((kind == Kind::F8F6F4 || kind == Kind::Mxf8F6F4) && (code == 0 || code == 5))
      return code == 0 ? "e4m3" : "e2m1";
    if (!isDense4Bit() || code != 1)
      refuse("names a type that is wrong or not modelled");
    return "e2m1";
  }
};

Matrix valuesOf(const Instruction &instruction, const OperandFormat &format, const Lines &lines) {
  const Element element(format.type);
  Matrix matrix;
  for (Line line : lines) {
    // Beside wider types, 16 values of 4 bits fill the first half of each 16 bytes.
    const bool padded = format.type == "e2m1" && !instruction.isDense4Bit();
    if (padded)
      std::copy_n(&line[16], 8, &line[8]);
    std::vector<float> &values = matrix.emplace_back(element.valuesOf(line));
    values.resize(padded ? kDepthBytes : values.size());
    if (format.negated)
      std::ranges::transform(values, values.begin(), std::negate());
  }
  return matrix;
}

Lines fromShared(const Descriptor::ReadChunk &read, Word bits, const OperandFormat &format, Word count) {
  const Descriptor descriptor = Descriptor::ofTcgen05(bits);
  if (!format.transposed)
    return descriptor.readByDepth(read, 0, count);
  if (format.type == "e2m1")
    fail("an operand of 4 bits cannot be transposed");
  return descriptor.readAcross(read, count, kDepthBytes / Element(format.type).depth());
}

/// An issued product. It reads tensor memory only when it runs, since it may follow a copy.
struct Product {
  void noteRows(Cell first, Word columns, const Access &access) const {
    for (Word row = 0; row < instruction.rows; row += TensorMemory::kLaneGroup)
      memory.note(first.plus(instruction.laneOf(row), 0), columns, access);
  }

  void noteScales(Cell first, Word lines, const Access &access) const {
    constexpr Word kAlignment = 2;
    checkAligned(first.column, kAlignment);
    for (Word lane = 0; lane < TensorMemory::kLaneCount; lane += TensorMemory::kLaneGroup)
      memory.note(first.plus(lane, 0), (lines + kLanes - 1) / kLanes, access);
  }

  Lines leftLines() const {
    Lines lines = aInShared;
    for (Word row = 0; aInTensorMemory && row < instruction.rows; ++row)
      std::memcpy(lines.emplace_back().data(), &memory[aInTensorMemory->plus(instruction.laneOf(row), 0)],
                  kDepthBytes);
    return lines;
  }

  Matrix scalesAt(Cell first, const OperandFormat &format, Word lines) const {
    Matrix scales(lines, {1});
    for (Word line = 0; instruction.scaleGroup > 0 && line < lines; ++line) {
      const Cell cell = first.plus(line % kLanes, line / kLanes);
      for (Word quarter = 1; quarter < 4; ++quarter)
        if (memory[cell.plus(quarter * kLanes, 0)] != memory[cell])
          fail("the quarters of tensor memory have different scales in column {}", cell.column);
      scales[line] = instruction.scalesOf(format).of(memory[cell]);
    }
    return scales;
  }

  void operator()() const {
    const Matrix a = valuesOf(instruction, instruction.a, leftLines()),
                 b = valuesOf(instruction, instruction.b, bInShared);
    const Matrix ofRows = scalesAt(aScales, instruction.a, instruction.rows),
                 ofColumns = scalesAt(bScales, instruction.b, instruction.columns);
    for (Word row = 0; row < instruction.rows; ++row)
      for (Word column = 0; column < instruction.columns; ++column) {
        const float sum = ScaleBytes::dot(a[row], ofRows[row], b[column], ofColumns[column]);
        std::uint32_t &cell = memory[accumulator.plus(instruction.laneOf(row), column)];
        const std::uint32_t before = accumulates ? cell : 0;
        cell = instruction.kind == Kind::I8
                   ? before + static_cast<std::int32_t>(sum)
                   : std::bit_cast<std::uint32_t>(std::bit_cast<float>(before) + sum);
      }
  }

  TensorMemory &memory;
  Instruction instruction;
  Cell accumulator;
  bool accumulates;
  Lines aInShared{}, bInShared{};
  std::optional<Cell> aInTensorMemory{};
  Cell aScales{}, bScales{};
};

Word takeScaleGroup(Statement &s, Kind kind) {
  if (kind < Kind::Mxf8F6F4)
    return 0;
  s.require({"block_scale"});
  if (kind == Kind::Mxf4Nvf4 && s.take("block16"))
    return 16;
  s.require({"block32"});
  return 32;
}

} // namespace

Step decodeTensorProduct(Statement &s) {
  s.require({"cta_group::1"});
  const Kind kind = kindOf(s);
  const Word scaleGroup = takeScaleGroup(s, kind);
  const auto scales = scaleGroup > 0 ? std::optional(std::pair(s.address(4), s.address(5))) : std::nullopt;
  return byOneThread([=, d = s.address(0), a = s.address(1), aIsAddress = s.isAddress(1), b = s[2],
                      bits = s[3], accumulates = s[scales ? 6 : 4]](Warp &warp, int lane) {
    TensorQueue &queue = queueOf(warp, lane);
    const Thread view = queue.viewOfProduct(warp.threads[lane]);
    const Event end = queue.start(*warp.cluster, TensorQueue::Kind::Product);
    const Access reading{Use::Read, view, end, warp.currentLine};
    const Instruction instruction(kind, scaleGroup, warp[bits][lane] & lowBits(32));
    Product product{warp.block->tensor, instruction, Cell::at(d.of(warp, lane)),
                    (warp[accumulates][lane] & 1) != 0};

    const Descriptor::ReadChunk read = operandReader(warp, view, end);
    product.bInShared = fromShared(read, warp[b][lane], instruction.b, instruction.columns);
    if (aIsAddress) {
      const Cell first = product.aInTensorMemory.emplace(Cell::at(a.of(warp, lane)));
      if (first.lane != product.accumulator.lane || instruction.a.transposed)
        fail("an operand in tensor memory must start in the accumulator's lane, and not be transposed");
      if (instruction.a.type == "e2m1" && !instruction.isDense4Bit())
        fail("4 bits in a byte of tensor memory are not modelled");
      product.noteRows(first, kDepthBytes / 4, reading);
    } else {
      product.aInShared = fromShared(read, warp[a.base][lane], instruction.a, instruction.rows);
    }
    if (scales) {
      product.noteScales(product.aScales = Cell::at(scales->first.of(warp, lane)), instruction.rows, reading);
      product.noteScales(product.bScales = Cell::at(scales->second.of(warp, lane)), instruction.columns,
                         reading);
    }
    const Thread writer =
        queue.viewOfAccumulator(warp.threads[lane], d.of(warp, lane) & lowBits(32), instruction.shape());
    product.noteRows(product.accumulator, instruction.columns, {Use::Write, writer, end, warp.currentLine});
    queue.defer(std::move(product));
  });
}

} // namespace moejit::simulator
