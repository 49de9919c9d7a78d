#include "compiler/frontend/builtins.h"

#include "compiler/analysis.h"
#include "compiler/frontend/accesses.h"
#include "compiler/frontend/printing.h"
#include "compiler/template.h"

#include <cmath>

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

constexpr int64_t kMaxUnrolled = 4096;

Shape shapeArgument(const Object &extents) {
  return Shape(
      llvm::map_range(extents.tuple(""), [](const Object &item) { return item.extent("an extent"); }));
}

int64_t axisArgument(const Object &axis, Value tile) {
  const auto rank = static_cast<int64_t>(shapeOf(tile).size());
  const int64_t index = axis.integer("axis");
  if (index < -rank || index >= rank)
    reject("axis {} is outside {}", index, Object(tile).describe());
  return (index + rank) % rank;
}

bool isRing(const Object &object) { return object.value() && isa<RingType>(object.value().getType()); }

/// Whether a record's field goes through `fetch` and `awaited` as it is.
bool passesThrough(const Object &field) {
  return field.isNone() || field.constant() || (field.value() && field.value().getType().isIntOrFloat());
}

/// Replaces an item, or each field of a record that does not pass through.
Object mapOperands(const Object &item, function_ref<Object(const Object &)> replace) {
  if (!item.recordClass())
    return item.isNone() ? item : replace(item);
  return item.withParts(
      [&](const Object &field) { return passesThrough(field) ? field : mapOperands(field, replace); });
}

/// Makes one op of all the operands among the items, and gives the items with its results in their place. One
/// item gives no tuple.
Object replaceOperands(const Object &items, function_ref<Value(const Object &)> operand,
                       function_ref<Operation *(ValueRange)> make) {
  SmallVector<Value> operands;
  for (const Object &item : items.parts())
    mapOperands(item, [&](const Object &leaf) { return operands.emplace_back(operand(leaf)); });
  Operation *op = make(operands);
  unsigned next = 0;
  const Object results = items.withParts([&](const Object &item) {
    return mapOperands(item, [&](const Object &) { return Value(op->getResult(next++)); });
  });
  return results.parts().size() == 1 ? results.parts()[0] : results;
}

Object range(const Call &call) {
  const bool fromZero = call[1].isNone();
  if (!call[2].value() && call[2].integer("a step") < 1)
    reject("a step must be positive, but is {}", call[2].describe());
  return Group{Group::Range, {fromZero ? int64_t{0} : call[0], fromZero ? call[0] : call[1], call[2]}};
}

Object unrolled(const Call &call) {
  const std::vector<Object> bounds = *range(call).items(Group::Range);
  const int64_t stop = bounds[1].integer("the stop of an unrolled range");
  std::vector<Object> items;
  for (Object i = bounds[0]; i.integer("the start of an unrolled range") < stop;
       i = foldBinary("+", i, bounds[2])) {
    if (std::ssize(items) == kMaxUnrolled)
      reject("a range unrolls at most {} times, but this stops at {}", kMaxUnrolled, stop);
    items.push_back(i);
  }
  return tupleOf(std::move(items));
}

Object persistent(const Call &call) {
  Builder &ir = call.ir();
  const Value first = ir.make<ProgramIdOp>();
  const Value step = call[1].isNone() ? Value(ir.make<ProgramCountOp>())
                                      : ir.make<TicketsOp>(counterArgument(call, call[1]));
  return Group{Group::Persistent, {first, call[0], step}};
}

Object replace(const Call &call) {
  const Definition *type = call[0].recordClass();
  if (!type)
    reject("replace takes a record first, but got {}", call[0].describe());
  const std::vector<Node> &fields = (*type->node)[0].children;
  Group record = *call[0].get<Group>();
  for (const auto &[name, value] : call.keywords) {
    const auto field = std::ranges::find(fields, name, &Node::text);
    if (field == fields.end())
      reject("{} has no field {}", call[0].describe(), name);
    record.items[1 + (field - fields.begin())] = value;
  }
  return record;
}

Object span(const Call &call) {
  if (!call[0].get<int64_t>())
    call.ir().scalar(call[0], DType::I32, "a span's start");
  return Group{Group::Span, {call[0], call[1].extent("a span's length")}};
}

Object fetch(const Call &call) {
  Builder &ir = call.ir();
  if (!isRing(call[0]))
    reject("fetch takes a ring first, but got {}", call[0].describe());
  auto make = [&](ValueRange windows) -> Operation * {
    if (windows.empty())
      return nullptr;
    const auto types = llvm::map_to_vector(windows, [&](Value window) -> Type {
      return SharedType::get(ir.getContext(), shapeOf(window), elementOf(window));
    });
    return ir.make<FetchOp>(types, call[0].value(), windows);
  };
  return replaceOperands(call[1], [&](const Object &item) { return ir.window(item); }, make);
}

Value awaitedTensor(const Object &item) {
  if (!item.value() || !isa<GlobalType>(item.value().getType()))
    reject("only tensors can be awaited, but got {}", item.describe());
  return item.value();
}

Object awaited(const Call &call) {
  return replaceOperands(call[0], awaitedTensor, [&](ValueRange tensors) -> Operation * {
    return call.ir().make<AwaitOp>(tensors.getTypes(), tensors);
  });
}

BlockArgument tensorArgument(const Call &call) {
  const Value tensor = call[0].value();
  if (!tensor || !isa<GlobalType>(tensor.getType()))
    reject("{} takes a tensor, but got {}", call.name, call[0].describe());
  return argumentOf(tensor);
}

Object aligned(const Call &call) {
  const BlockArgument argument = tensorArgument(call);
  const int64_t bytes = call[1].integer("an alignment");
  if (!llvm::is_contained({1, 2, 4, 8, 16}, bytes) || bytes < elementBytes(argument.getType()))
    reject("an alignment is a power of two from an element's size to 16 bytes, but got {}", bytes);
  auto kernel = cast<KernelOp>(argument.getOwner()->getParentOp());
  SmallVector<int32_t> widest(kernel.getWidest());
  widest.resize(kernel.getNames().size(), kVectorBytes);
  widest[argument.getArgNumber()] = static_cast<int32_t>(bytes);
  kernel.setWidest(widest);
  return {};
}

Object evictFirst(const Call &call) {
  const BlockArgument argument = tensorArgument(call);
  auto kernel = cast<KernelOp>(argument.getOwner()->getParentOp());
  SmallVector<int32_t> numbers(kernel.getEvictFirst());
  if (const auto number = static_cast<int32_t>(argument.getArgNumber()); !llvm::is_contained(numbers, number))
    numbers.push_back(number);
  kernel.setEvictFirst(numbers);
  return {};
}

Object ring(const Call &call) {
  const int64_t slots = call[0].integer("slots");
  if (slots < 0 || slots > 32)
    reject("a ring has up to 32 slots, or 0 for as many as fit, but got {}", slots);
  if (!call[2].isNone() && !isRing(call[2]))
    reject("beside takes a ring, but got {}", call[2].describe());
  return Value(
      call.ir().make<RingOp>(slots, call[1].truth("overlap"), call[2].value(), call[3].truth("multicast")));
}

Object shared(const Call &call) {
  Builder &ir = call.ir();
  const Value tile = ir.tile(call[0], "what goes to shared memory");
  if (inShared(tile))
    return tile;
  const Value stored = ir.toMemory(tile);
  return Value(
      ir.make<StageOp>(SharedType::get(ir.getContext(), shapeOf(stored), elementOf(stored)), stored));
}

Object dot(const Call &call) {
  Builder &ir = call.ir();
  const Value lhs = ir.tile(call[0], "a dot's operand"), rhs = ir.tile(call[1], "a dot's operand");
  auto optional = [&](size_t index, std::string_view what) {
    return index >= call.arguments.size() || call[index].isNone() ? Value()
                                                                  : ir.registers(ir.tile(call[index], what));
  };
  const Value addend = optional(2, "a dot's addend");
  const Value lhsScales = optional(3, "a dot's scales"), rhsScales = optional(4, "a dot's scales");
  const Type type =
      registersOf({shapeOf(lhs)[0], shapeOf(rhs)[0]}, lhsScales ? ir.getF32Type() : sumOf(elementOf(lhs)));
  return Value(ir.make<DotOp>(type, lhs, rhs, addend, lhsScales, rhsScales, false, false));
}

/// `a @ b`. In `a @ c.T`, a tile `c` in shared memory stays there.
Object matrixProduct(const Call &call) {
  Value right = call.ir().transpose(call[1]);
  if (auto read = right.getDefiningOp<ReadOp>())
    right = read.getSource();
  return dot({call.name, {call[0], right}, call.builder});
}

Object concat(const Call &call) {
  const auto tiles = llvm::map_to_vector(call[0].tuple("what concat joins"),
                                         [&](const Object &item) { return call.ir().registers(item); });
  if (tiles.empty())
    reject("concat needs at least one tile");
  const int64_t axis = axisArgument(call[1], tiles[0]);
  Shape shape(shapeOf(tiles[0]));
  shape[axis] *= std::ssize(tiles);
  return Value(call.ir().make<ConcatOp>(registersOf(shape, elementOf(tiles[0])), tiles, axis));
}

/// What is reduced or summed up.
Value summands(const Call &call) {
  const Value value = call.ir().registers(call.ir().tile(call[0], "what is reduced"));
  if (!elementOf(value).isF32() && !elementOf(value).isInteger(32))
    reject("{} reduces f32 or i32, but got {}; convert first, as in {}(x)", call.name, call[0].describe(),
           elementOf(value).isFloat() ? "f32" : "i32");
  return value;
}

Object reduce(const Call &call) {
  const bool isScalar = call[0].isNumber() || (call[0].value() && call[0].value().getType().isIntOrFloat());
  if (call.name != "sum" && !call[1].isNone() && (isScalar || !call[1].get<int64_t>()))
    reject("{0} reduces one tile along an axis; to compare two values, write {0}imum(a, b)", call.name);
  Value value = summands(call);
  Shape kept(shapeOf(value));
  do {
    const int64_t axis = axisArgument(call[1].isNone() ? int64_t{-1} : call[1], value);
    Shape shape(shapeOf(value));
    shape.erase(shape.begin() + axis);
    kept[axis] = 1;
    value =
        call.ir().make<ReduceOp>(registersOf(shape, elementOf(value)), combinerOf(call.name), value, axis);
  } while (call[1].isNone() && inRegisters(value));
  if (!call[2].truth("keepdims"))
    return value;
  return inRegisters(value) ? call.ir().reshape(value, kept) : call.ir().broadcast(value, kept);
}

Object cumulativeSum(const Call &call) {
  const Value value = summands(call);
  return Value(call.ir().make<CumSumOp>(value, axisArgument(call[1], value)));
}

Object bitcast(const Call &call) {
  Builder &ir = call.ir();
  const Value value = ir.castBytes(ir.registers(call[0]), ir.getI8Type());
  const Type wanted = typeOf(call[1].dtype("bitcast's target"), value.getContext()),
             to = wanted.isInteger(8) ? ir.getI8Type() : wanted;
  const unsigned bits = to.getIntOrFloatBitWidth(), given = elementOf(value).getIntOrFloatBitWidth();
  Shape shape(shapeOf(value));
  if (bits == given)
    return ir.castBytes(ir.make<arith::BitcastOp>(registersOf(shape, to), value), wanted);
  if (bits > given || bits == 1 || shape.empty())
    reject("bitcast keeps the width or splits a tile's elements, so it cannot turn {} into {}",
           call[0].describe(), call[1].describe());
  shape.back() *= given / bits;
  return ir.castBytes(ir.make<SplitBitsOp>(registersOf(shape, to), value), wanted);
}

Object where(const Call &call) {
  if (call[0].isNumber())
    return call[0].truth("") ? call[1] : call[2];
  return call.ir().select(call[0], call[1], call[2]);
}

Object unary(const Call &call) {
  if (call.name == "abs" && call[0].isNumber())
    return foldBinary("maximum", call[0], foldBinary("-", int64_t{0}, call[0]));
  return call.ir().unary(call.name, call[0].isNumber() ? foldBinary("*", call[0], 1.0) : call[0]);
}

/// The evaluator runs these builtins itself wherever they may stand.
Object misplaced(const Call &call) {
  reject("{} must {}", call.name,
         call.name == "require" || call.name == "export" ? "be a statement of its own"
                                                         : "be assigned to one name, at the top level");
}

template <typename Op>
Object query(const Call &call) {
  return Value(call.ir().make<Op>());
}

const Builtin kBuiltins[] = {
    {"parameter(default=None)", misplaced},
    {"tunable(*choices)", misplaced},
    {"extent()", misplaced},
    {"require(condition, rule)", misplaced},
    {"export()", misplaced, /*takesAnyKeyword=*/true},
    {"print(*values)", printLine},
    {"range(start, stop=None, step=1)", range},
    {"unrolled(start, stop=None, step=1)", unrolled},
    {"persistent(count, tickets=None)", persistent},
    {"span(start, length)", span},
    {"replace(record)", replace, /*takesAnyKeyword=*/true},
    {"len(items)", [](const Call &call) -> Object { return std::ssize(call[0].tuple("len's argument")); }},
    {"sizeof(dtype)",
     [](const Call &call) -> Object { return int64_t{sizeOf(call[0].dtype("sizeof's argument"))}; }},
    {"program_id()", query<ProgramIdOp>},
    {"program_count()", query<ProgramCountOp>},
    {"cluster_rank()", query<ClusterRankOp>},
    {"awaited(*tensors)", awaited},
    {"evict_first(tensor)", evictFirst},
    {"aligned(tensor, bytes)", aligned},
    {"load(window, mask=None, other=None)", load},
    {"store(window, value, mask=None, unique=False, bulk=False)", store},
    {"atomic_add(window, value, mask=None)", atomic},
    {"atomic_max(window, value, mask=None)", atomic},
    {"atomic_min(window, value, mask=None)", atomic},
    {"ring(slots=0, overlap=False, beside=None, multicast=False)", ring},
    {"fetch(ring, *windows)", fetch},
    {"prefetch(window)",
     [](const Call &call) -> Object {
       call.ir().make<PrefetchOp>(call.ir().window(call[0]));
       return {};
     }},
    {"shared(x)", shared},
    {"dot(a, b, addend=None)", dot},
    {"_native_scaled_dot(a, b, addend, a_scales, b_scales)", dot},
    {"transpose(x)", [](const Call &call) -> Object { return call.ir().transpose(call[0]); }},
    {"concat(tiles, axis)", concat},
    {"reshape(x, *shape)",
     [](const Call &call) -> Object {
       return call.ir().reshape(call.ir().tile(call[0], "what is reshaped"), shapeArgument(call[1]));
     }},
    {"broadcast(x, *shape)",
     [](const Call &call) -> Object {
       return call.ir().broadcast(call.ir().registers(call[0]), shapeArgument(call[1]));
     }},
    {"sum(x, axis=None, keepdims=False)", reduce},
    {"max(x, axis=None, keepdims=False)", reduce},
    {"min(x, axis=None, keepdims=False)", reduce},
    {"cumsum(x, axis=0)", cumulativeSum},
    {"cluster_sum(x)",
     [](const Call &call) -> Object {
       const Value value = call.ir().registers(call[0]);
       if (shapeOf(value).empty() || !elementOf(value).isF32())
         reject("cluster_sum takes a tile of f32, but got {}", call[0].describe());
       return Value(call.ir().make<ClusterSumOp>(value));
     }},
    {"bitcast(x, dtype)", bitcast},
    {"where(condition, a, b)", where},
    {"fma(a, b, c)",
     [](const Call &call) -> Object { return call.ir().multiplyAdd(call[0], call[1], call[2]); }},
    {"permute_bytes(low, high, selector)",
     [](const Call &call) -> Object { return call.ir().permuteBytes(call[0], call[1], call[2]); }},
    {"maximum(a, b)", applyBinary},
    {"minimum(a, b)", applyBinary},
    {"abs(x)", unary},
    {"exp2(x)", unary},
    {"log2(x)", unary},
    {"sqrt(x)", unary},
    {"rsqrt(x)", unary},
    {"floor(x)", unary},
    {"ceil(x)", unary},
    {"roundeven(x)", unary},
};

} // namespace

Builder &Call::ir() const {
  if (!builder)
    reject("{} works at run time, so it can stand only in a kernel", name);
  return *builder;
}

const Node &Builtin::definition() const {
  static const Source kHeads = [] {
    Source heads{std::string(kPreludeFile), ""};
    for (const Builtin &builtin : kBuiltins)
      heads.text += fmt::format("def {}:\n pass\n", builtin.head);
    return heads;
  }();
  static const Node kDefinitions = parse(kHeads);
  return kDefinitions[this - kBuiltins];
}

std::optional<Object> predefined(std::string_view name) {
  static const llvm::StringMap<const Builtin *> kByName = [] {
    llvm::StringMap<const Builtin *> byName;
    for (const Builtin &builtin : kBuiltins)
      byName[builtin.definition().text] = &builtin;
    return byName;
  }();
  if (const Builtin *builtin = kByName.lookup(name))
    return builtin;
  if (const auto dtype = dtypeNamed(name))
    return *dtype;
  if (name == "True" || name == "False")
    return name == "True";
  if (name == "None")
    return Object();
  if (name == "Tensor" || name == "whole")
    return Group{name == "Tensor" ? Group::TensorType : Group::Whole, {}};
  return std::nullopt;
}

std::vector<std::string> predefinedNames() {
  std::vector<std::string> names{"Tensor", "whole"};
  for (const Builtin &builtin : kBuiltins)
    names.push_back(builtin.definition().text);
  for (int dtype = 0; dtype <= static_cast<int>(DType::U8); ++dtype)
    names.emplace_back(nameOf(static_cast<DType>(dtype)));
  return names;
}

Object applyBinary(const Call &call) {
  if (call.name == "@")
    return matrixProduct(call);
  auto runs = [](const Object &object) { return object.value() || object.items(Group::Span); };
  if (call.name.starts_with("is") || call.name == "in" || (!runs(call[0]) && !runs(call[1])))
    return foldBinary(call.name, call[0], call[1]);
  return call.ir().binary(call.name, call[0], call[1]);
}

} // namespace moejit::compiler
