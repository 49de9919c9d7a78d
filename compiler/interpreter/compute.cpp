#include "compiler/dtypes.h"
#include "compiler/floats.h"
#include "compiler/interpreter/machine.h"

#include "llvm/ADT/TypeSwitch.h"

#include <cmath>
#include <fmt/format.h>
#include <numeric>

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

bool isFloat(DType dtype) { return dtype >= DType::F16 && dtype != DType::U8; }

Cell wrap(DType dtype, uint64_t value) {
  if (dtype == DType::Bool || dtype == DType::U8)
    return {static_cast<int64_t>(value & (dtype == DType::U8 ? UINT8_MAX : 1))};
  return {llvm::SignExtend64(value, 8 * sizeOf(dtype))};
}

/// Applies an op to each element, and rounds or wraps the result to its dtype.
class Elementwise {
public:
  Elementwise(Operation *op, ArrayRef<const Cells *> operands)
      : op(op), operands(operands), dtype(dtypeOf(op->getResult(0).getType())),
        bits(int64_t{8} * sizeOf(dtype)) {}

  Cells run() const {
    return llvm::TypeSwitch<Operation *, Cells>(op)
        .Case([&](arith::AddFOp) { return reals(std::plus()); })
        .Case([&](arith::SubFOp) { return reals(std::minus()); })
        .Case([&](arith::MulFOp) { return reals(std::multiplies()); })
        .Case([&](arith::DivFOp) { return reals(std::divides()); })
        .Case([&](arith::MaxNumFOp) { return reals([](float a, float b) { return std::fmax(a, b); }); })
        .Case([&](arith::MinNumFOp) { return reals([](float a, float b) { return std::fmin(a, b); }); })
        .Case([&](arith::NegFOp) { return reals([](float a, float) { return -a; }); })
        .Case([&](math::FmaOp) {
          Cells result = *operands[0];
          for (auto [a, b, c] : llvm::zip(result, *operands[1], *operands[2]))
            a = rounded(std::fma(a.real(), b.real(), c.real()));
          return result;
        })
        .Case([&](math::AbsFOp) { return reals([](float a, float) { return std::abs(a); }); })
        .Case([&](math::Exp2Op) { return reals([](float a, float) { return std::exp2(a); }); })
        .Case([&](math::Log2Op) { return reals([](float a, float) { return std::log2(a); }); })
        .Case([&](math::SqrtOp) { return reals([](float a, float) { return std::sqrt(a); }); })
        .Case([&](math::RsqrtOp) { return reals([](float a, float) { return 1 / std::sqrt(a); }); })
        .Case([&](math::FloorOp) { return reals([](float a, float) { return std::floor(a); }); })
        .Case([&](math::CeilOp) { return reals([](float a, float) { return std::ceil(a); }); })
        .Case([&](math::RoundEvenOp) { return reals([](float a, float) { return std::nearbyint(a); }); })
        .Case<arith::ExtFOp, arith::TruncFOp>([&](auto) { return reals([](float a, float) { return a; }); })
        .Case([&](arith::AddIOp) { return integers(std::plus<uint64_t>()); })
        .Case([&](arith::SubIOp) { return integers(std::minus<uint64_t>()); })
        .Case([&](arith::MulIOp) { return integers(std::multiplies<uint64_t>()); })
        .Case([&](arith::AndIOp) { return integers(std::bit_and()); })
        .Case([&](arith::OrIOp) { return integers(std::bit_or()); })
        .Case([&](arith::XOrIOp) { return integers(std::bit_xor()); })
        .Case([&](arith::MaxSIOp) { return integers([](int64_t a, int64_t b) { return std::max(a, b); }); })
        .Case([&](arith::MinSIOp) { return integers([](int64_t a, int64_t b) { return std::min(a, b); }); })
        .Case([&](arith::ShLIOp) { return integers([&](int64_t a, int64_t b) { return a << shift(b); }); })
        .Case([&](arith::ShRSIOp) { return integers([&](int64_t a, int64_t b) { return a >> shift(b); }); })
        .Case(
            [&](arith::FloorDivSIOp) { return integers([&](int64_t a, int64_t b) { return divide(a, b); }); })
        .Case<arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp, ByteCastOp>(
            [&](auto) { return integers([](int64_t a, int64_t) { return a; }); })
        .Default([&](Operation *) { return acrossTypes(); });
  }

private:
  Cells acrossTypes() const {
    const DType from = dtypeOf(op->getOperand(0).getType());
    return llvm::TypeSwitch<Operation *, Cells>(op)
        .Case([&](arith::CmpIOp compare) {
          return integers([&](int64_t a, int64_t b) {
            return arith::applyCmpPredicate(compare.getPredicate(), APInt(64, a), APInt(64, b));
          });
        })
        .Case([&](arith::CmpFOp compare) {
          return each([&](Cell a, Cell b) {
            return Cell{
                arith::applyCmpPredicate(compare.getPredicate(), APFloat(a.real()), APFloat(b.real()))};
          });
        })
        .Case([&](arith::SIToFPOp) {
          return each([](Cell a, Cell) { return Cell::of(static_cast<float>(a.integer)); });
        })
        .Case([&](arith::FPToSIOp) { return each([&](Cell a, Cell) { return Cell{saturate(a.real())}; }); })
        .Case([&](arith::BitcastOp) {
          return each([&](Cell a, Cell) { return decode(dtype, encode(from, a)); });
        })
        .Case([&](arith::SelectOp) {
          Cells result = *operands[1];
          for (auto [cell, condition, other] : llvm::zip(result, *operands[0], *operands[2]))
            cell = condition.integer != 0 ? cell : other;
          return result;
        })
        .Default([&](Operation *) -> Cells { fault(op, "the interpreter does not know this operation"); });
  }

  /// An op with one operand gets it twice.
  template <typename Function>
  Cells each(Function function) const {
    Cells result(operands.front()->size());
    std::ranges::transform(*operands.front(), *operands.back(), result.begin(), function);
    return result;
  }

  Cell rounded(float value) const {
    return dtype == DType::F32 ? Cell::of(value) : decode(dtype, encode(dtype, Cell::of(value)));
  }

  template <typename Function>
  Cells reals(Function function) const {
    return each([&](Cell a, Cell b) { return rounded(function(a.real(), b.real())); });
  }

  template <typename Function>
  Cells integers(Function function) const {
    return each([&](Cell a, Cell b) { return wrap(dtype, function(a.integer, b.integer)); });
  }

  int64_t shift(int64_t count) const {
    if (count < 0 || count >= bits)
      fault(op, fmt::format("a shift must be from 0 to {}, but is {}", bits - 1, count));
    return count;
  }

  int64_t divide(int64_t a, int64_t b) const {
    if (b == 0 || (b == -1 && a == llvm::minIntN(bits)))
      fault(op, fmt::format("cannot divide {} by {}", a, b));
    return llvm::divideFloorSigned(a, b);
  }

  int64_t saturate(float value) const {
    const float limit = std::ldexp(1.0F, static_cast<int>(bits) - 1);
    if (std::isnan(value))
      return 0;
    return value >= limit ? llvm::maxIntN(bits) : static_cast<int64_t>(std::max(value, -limit));
  }

  Operation *op;
  ArrayRef<const Cells *> operands;
  DType dtype;
  int64_t bits;
};

/// How many cells one step along each axis moves. An axis of 1 stands still, so that it can be broadcast.
Shape stridesOf(ArrayRef<int64_t> shape) {
  Shape strides(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis)
    strides[axis] = shape[axis] == 1 ? 0 : product(shape.drop_front(axis + 1));
  return strides;
}

void appendStrided(Cells &result, const Cell *first, ArrayRef<int64_t> shape, ArrayRef<int64_t> strides) {
  for (int64_t i = 0; i < shape[0]; ++i)
    if (shape.size() == 1)
      result.push_back(first[i * strides[0]]);
    else
      appendStrided(result, first + (i * strides[0]), shape.drop_front(), strides.drop_front());
}

/// `Number` is float, or unsigned for integers that wrap.
template <typename Number>
Cells multiply(DotOp op, ArrayRef<const Cells *> operands) {
  auto numberOf = [](Cell cell) { return std::bit_cast<Number>(static_cast<int32_t>(cell.integer)); };
  const int64_t depth = shapeOf(op.getLhs())[1], columns = shapeOf(op)[1];
  // With the right operand transposed, the inner loop vectorises and still adds in the order of K.
  std::vector<Number> right(depth * columns), row(columns);
  for (auto [i, cell] : llvm::enumerate(*operands[1]))
    right[(i % depth * columns) + (i / depth)] = numberOf(cell);
  Cells result = op.getAddend() ? *operands[2] : Cells(product(shapeOf(op)));
  for (int64_t i = 0; i < shapeOf(op)[0]; ++i) {
    const auto sums = MutableArrayRef(result).slice(i * columns, columns);
    std::ranges::transform(sums, row.begin(), numberOf);
    for (int64_t k = 0; k < depth; ++k) {
      const Number left = numberOf((*operands[0])[(i * depth) + k]);
      for (int64_t j = 0; j < columns; ++j)
        row[j] += left * right[(k * columns) + j];
    }
    std::ranges::transform(row, sums.begin(), [](Number sum) { return Cell{std::bit_cast<int32_t>(sum)}; });
  }
  return result;
}

/// An operand's values, each times its scale.
std::vector<double> scaledValues(DotOp op, const Cells &operand, const Cells &scales) {
  constexpr std::array kE2m1{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
  constexpr int64_t kE8m0Bias = 127, kE8m0Nan = 255;
  std::vector<double> values;
  for (const Cell cell : operand)
    for (int nibble = 0; nibble < (op.hasFourBits() ? 2 : 1); ++nibble) {
      const int64_t code = cell.integer >> 4 * nibble;
      const Cell scale = scales[values.size() / op.scaleGroup()];
      const auto exponent = static_cast<int>((scale.integer & 0xFF) - kE8m0Bias);
      const double factor = op.scaleGroup() == 16                ? scale.real()
                            : (scale.integer & 0xFF) == kE8m0Nan ? NAN
                                                                 : std::ldexp(1.0, exponent);
      values.push_back(factor *
                       (op.hasFourBits() ? kE2m1.at(code & 7) * ((code & 8) != 0 ? -1 : 1) : cell.real()));
    }
  return values;
}

Cells multiplyScaled(DotOp op, ArrayRef<const Cells *> operands) {
  const std::vector<double> left = scaledValues(op, *operands[0], *operands.drop_back().back()),
                            right = scaledValues(op, *operands[1], *operands.back());
  const size_t columns = shapeOf(op)[1], depth = right.size() / columns;
  Cells result = op.getAddend() ? *operands[2] : Cells(product(shapeOf(op)));
  for (auto [i, cell] : llvm::enumerate(result)) {
    const ArrayRef row = ArrayRef(left).slice(i / columns * depth, depth);
    const double sum = std::transform_reduce(row.begin(), row.end(), &right[i % columns * depth], 0.0);
    cell = Cell::of(static_cast<float>(cell.real() + sum));
  }
  return result;
}

Cells permuteBytes(const Cells &lows, const Cells &highs, Cells selectors) {
  for (auto [low, high, cell] : llvm::zip(lows, highs, selectors)) {
    const uint64_t bytes = llvm::Make_64(high.integer, low.integer);
    uint64_t word = 0;
    for (int place = 0; place < 4; ++place) {
      const int64_t nibble = cell.integer >> 4 * place;
      const uint64_t byte = bytes >> 8 * (nibble & 7) & 0xFF;
      word |= ((nibble & 8) != 0 ? (byte >> 7) * 0xFF : byte) << 8 * place;
    }
    cell = wrap(DType::I32, word);
  }
  return selectors;
}

Cells splitBits(SplitBitsOp op, const Cells &source) {
  const DType from = dtypeOf(op.getSource().getType()), to = dtypeOf(op.getType());
  Cells result;
  for (const Cell cell : source)
    for (int byte = 0; byte < sizeOf(from); byte += sizeOf(to))
      result.push_back(decode(to, encode(from, cell) >> (8 * byte)));
  return result;
}

Cells iota(IotaOp op) {
  Cells result(shapeOf(op)[0]);
  for (auto [i, cell] : llvm::enumerate(result))
    cell.integer = static_cast<int64_t>(i);
  return result;
}

Cells reduce(ReduceOp op, const Cells &source) {
  const ArrayRef<int64_t> shape = shapeOf(op.getSource());
  const bool floats = elementOf(op).isFloat();
  const Combiner combiner = op.getCombiner();
  const int64_t extent = shape[op.getAxis()], stride = product(shape.drop_front(op.getAxis() + 1));
  Cells result(source.size() / extent);
  for (int64_t i = 0; i < std::ssize(result); ++i) {
    const Cell *first = &source[(i / stride * extent * stride) + (i % stride)];
    result[i] = *first;
    for (int64_t step = 1; step < extent; ++step)
      result[i] = combine(combiner, floats, result[i], first[step * stride]);
  }
  return result;
}

Cells cumulativeSum(CumSumOp op, Cells cells) {
  const int64_t extent = shapeOf(op)[op.getAxis()],
                stride = product(shapeOf(op).drop_front(op.getAxis() + 1));
  for (int64_t i = 0; i < std::ssize(cells); ++i)
    if (i / stride % extent > 0)
      cells[i] = combine(Combiner::Add, elementOf(op).isFloat(), cells[i - stride], cells[i]);
  return cells;
}

Cells concatenate(ConcatOp op, ArrayRef<const Cells *> operands) {
  const int64_t run = product(shapeOf(op->getOperand(0)).drop_front(op.getAxis()));
  Cells result;
  for (int64_t first = 0; first < std::ssize(*operands[0]); first += run)
    for (const Cells *part : operands)
      llvm::append_range(result, ArrayRef(*part).slice(first, run));
  return result;
}

/// The ops that walk through their source from a corner, in even steps.
Cells rearrange(Operation *op, ArrayRef<const Cells *> operands) {
  const ArrayRef<int64_t> whole = shapeOf(op->getOperand(0)), shape = shapeOf(op->getResult(0));
  Shape strides = stridesOf(whole);
  strides.resize(shape.size()); // A scalar has no axes.
  const Cell *corner = operands[0]->data();
  if (isa<TransposeOp>(op))
    std::swap(strides[0], strides[1]);
  if (auto slice = dyn_cast<SliceOp>(op))
    corner += slice.getStartAttr().getInt() * strides[slice.getAxis()];
  for (auto [offset, size, extent, stride] : llvm::zip(operands.drop_front(), shape, whole, strides)) {
    const int64_t start = offset->front().integer;
    if (start < 0 || start + size > extent)
      fault(op, fmt::format("{} positions from {} are outside a tile's axis of {}", size, start, extent));
    corner += start * stride;
  }
  Cells result;
  result.reserve(product(shape));
  appendStrided(result, corner, shape, strides);
  return result;
}

} // namespace

Cell decode(DType dtype, int64_t bits) {
  return isFloat(dtype) ? Cell::of(decodeFloat(dtype, static_cast<uint32_t>(bits))) : wrap(dtype, bits);
}

int64_t encode(DType dtype, Cell cell) {
  return isFloat(dtype) ? encodeFloat(dtype, cell.real()) : cell.integer;
}

Cell combine(Combiner combiner, bool floats, Cell a, Cell b) {
  if (combiner == Combiner::Add)
    return floats ? Cell::of(a.real() + b.real()) : wrap(DType::I32, a.integer + b.integer);
  if (combiner == Combiner::Max)
    return floats ? Cell::of(std::fmax(a.real(), b.real())) : Cell{std::max(a.integer, b.integer)};
  return floats ? Cell::of(std::fmin(a.real(), b.real())) : Cell{std::min(a.integer, b.integer)};
}

Cells compute(Operation *op, ArrayRef<const Cells *> operands) {
  return llvm::TypeSwitch<Operation *, Cells>(op)
      .Case([](arith::ConstantOp constant) -> Cells {
        if (auto real = dyn_cast<FloatAttr>(constant.getValue()))
          return {Cell::of(real.getValue().convertToFloat())};
        return {wrap(dtypeOf(constant.getType()),
                     cast<IntegerAttr>(constant.getValue()).getValue().getSExtValue())};
      })
      .Case(iota)
      .Case<ReshapeOp, StageOp, ReadOp>([&](auto) { return *operands[0]; })
      .Case<BroadcastOp, TransposeOp, SliceOp, ViewOp>([&](auto) { return rearrange(op, operands); })
      .Case([&](ConcatOp known) { return concatenate(known, operands); })
      .Case([&](PermuteBytesOp) { return permuteBytes(*operands[0], *operands[1], *operands[2]); })
      .Case([&](SplitBitsOp known) { return splitBits(known, *operands[0]); })
      .Case([&](DotOp known) {
        if (known.isScaled())
          return multiplyScaled(known, operands);
        return elementOf(known).isF32() ? multiply<float>(known, operands)
                                        : multiply<uint32_t>(known, operands);
      })
      .Case([&](CumSumOp known) { return cumulativeSum(known, *operands[0]); })
      .Case([&](ReduceOp known) { return reduce(known, *operands[0]); })
      .Default([&](Operation *) { return Elementwise(op, operands).run(); });
}

} // namespace moejit::compiler
