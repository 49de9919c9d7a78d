#include "compiler/frontend/builtins.h"

#include "compiler/analysis.h"
#include "compiler/ordering/attributes.h"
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

Value maskArgument(const Call &call, const Object &mask, Value window) {
  if (mask.isNone())
    return {};
  const Value value = call.ir().registers(mask);
  if (!elementOf(value).isInteger(1))
    reject("a mask must be bool, but is {}", mask.describe());
  return call.ir().broadcast(value, shapeOf(window));
}

bool isRing(const Object &object) { return object.value() && isa<RingType>(object.value().getType()); }

Combiner combinerOf(std::string_view name) {
  return name.ends_with("max") ? Combiner::Max : name.ends_with("min") ? Combiner::Min : Combiner::Add;
}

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

Value counterArgument(const Call &call, const Object &counter) {
  const Value window = call.ir().window(counter);
  if (!elementOf(window).isInteger(32) || !shapeOf(window).empty())
    reject("{} takes one element of a tensor of i32, but got {}", call.name, counter.describe());
  return window;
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

Object load(const Call &call) {
  const Value window = call.ir().window(call[0]);
  const Type type = registersOf(shapeOf(window), elementOf(window));
  return call.ir().make<LoadOp>(type, window, maskArgument(call, call[1], window)).getResult();
}

Object store(const Call &call) {
  Builder &ir = call.ir();
  const Value window = ir.window(call[0]), value = ir.registers(call[1], window.getType());
  if (elementOf(value) != elementOf(window))
    reject("cannot store {} in a tensor of {}; convert it first", call[1].describe(),
           nameOf(dtypeOf(window.getType())));
  const Value whole = ir.broadcast(value, shapeOf(window));
  auto op = ir.make<StoreOp>(window, whole, maskArgument(call, call[2], window), call[4].truth("bulk"));
  if (call[3].truth("unique"))
    op->setAttr(kUniqueAttr, ir.getUnitAttr());
  return {};
}

Object atomic(const Call &call) {
  Builder &ir = call.ir();
  const Value window = counterArgument(call, call[0]);
  const Value value = ir.scalar(call[1], DType::I32, "an atomic's value");
  return Value(ir.make<AtomicOp>(combinerOf(call.name), window, value));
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
  const Value value = call.ir().tile(call[0], "what goes to shared memory");
  const Type type = SharedType::get(value.getContext(), shapeOf(value), elementOf(value));
  return inShared(value) ? value : call.ir().make<StageOp>(type, value);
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
  return Value(ir.make<DotOp>(type, lhs, rhs, addend, lhsScales, rhsScales));
}

Object transpose(const Call &call) {
  const Value value = call.ir().registers(call.ir().tile(call[0], "what is transposed"));
  if (auto earlier = value.getDefiningOp<TransposeOp>())
    return Value(earlier.getSource());
  const Shape shape(llvm::reverse(shapeOf(value)));
  return Value(call.ir().make<TransposeOp>(registersOf(shape, elementOf(value)), value));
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

Object reduce(const Call &call) {
  Value value = call.ir().registers(call.ir().tile(call[0], "what is reduced"));
  if (!elementOf(value).isF32() && !elementOf(value).isInteger(32))
    reject("{} reduces f32 or i32, but got {}", call.name, call[0].describe());
  do {
    const int64_t axis = axisArgument(call[1].isNone() ? int64_t{-1} : call[1], value);
    Shape shape(shapeOf(value));
    shape.erase(shape.begin() + axis);
    value =
        call.ir().make<ReduceOp>(registersOf(shape, elementOf(value)), combinerOf(call.name), value, axis);
  } while (call[1].isNone() && inRegisters(value));
  return value;
}

Object bitcast(const Call &call) {
  const Value value = call.ir().registers(call[0]);
  const Type to = typeOf(call[1].dtype("bitcast's target"), value.getContext());
  const unsigned bits = to.getIntOrFloatBitWidth(), given = elementOf(value).getIntOrFloatBitWidth();
  Shape shape(shapeOf(value));
  if (bits == given)
    return Value(call.ir().make<arith::BitcastOp>(registersOf(shape, to), value));
  if (bits > given || bits == 1 || shape.empty())
    reject("bitcast keeps the width or splits a tile's elements, so it cannot turn {} into {}",
           call[0].describe(), call[1].describe());
  shape.back() *= given / bits;
  return Value(call.ir().make<SplitBitsOp>(registersOf(shape, to), value));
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

template <typename Op>
Object query(const Call &call) {
  return Value(call.ir().make<Op>());
}

const Builtin kBuiltins[] = {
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
    {"load(window, mask=None)", load},
    {"store(window, value, mask=None, unique=False, bulk=False)", store},
    {"atomic_add(window, value)", atomic},
    {"atomic_max(window, value)", atomic},
    {"atomic_min(window, value)", atomic},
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
    {"transpose(x)", transpose},
    {"concat(tiles, axis)", concat},
    {"reshape(x, *shape)",
     [](const Call &call) -> Object {
       return call.ir().reshape(call.ir().tile(call[0], "what is reshaped"), shapeArgument(call[1]));
     }},
    {"broadcast(x, *shape)",
     [](const Call &call) -> Object {
       return call.ir().broadcast(call.ir().registers(call[0]), shapeArgument(call[1]));
     }},
    {"sum(x, axis=None)", reduce},
    {"max(x, axis=None)", reduce},
    {"min(x, axis=None)", reduce},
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
  static const Node kDefinitions = [] {
    std::string text;
    for (const Builtin &builtin : kBuiltins)
      text += fmt::format("def {}:\n pass\n", builtin.head);
    return parse(kPreludeFile, text);
  }();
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

Object applyBinary(const Call &call) {
  auto runs = [](const Object &object) { return object.value() || object.items(Group::Span); };
  if (call.name.starts_with("is") || call.name == "in" || (!runs(call[0]) && !runs(call[1])))
    return foldBinary(call.name, call[0], call[1]);
  return call.ir().binary(call.name, call[0], call[1]);
}

} // namespace moejit::compiler
