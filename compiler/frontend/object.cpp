#include "compiler/frontend/object.h"

#include "compiler/dtypes.h"
#include "compiler/template.h"

#include <cmath>
#include <fmt/ranges.h>

namespace moejit::compiler {
namespace {

constexpr int64_t kMaxExtent = 1 << 20;
constexpr size_t kMaxTupleItems = 1 << 12;

std::string describeValue(mlir::Value value) {
  const mlir::Type type = value.getType();
  if (mlir::isa<tile::RingType>(type))
    return "a ring";
  const std::string_view element = nameOf(dtypeOf(type));
  if (mlir::isa<tile::GlobalType>(type))
    return fmt::format("a tensor of {}", element);
  if (tile::shapeOf(type).empty())
    return fmt::format("a run-time {}", element);
  return fmt::format("a tile {}[{}]", element, fmt::join(tile::shapeOf(type), ", "));
}

template <typename T>
std::optional<Object> compare(std::string_view symbol, T a, T b) {
  for (auto [name, result] :
       {std::pair("<", a < b), {"<=", a <= b}, {">", a > b}, {">=", a >= b}, {"==", a == b}, {"!=", a != b}})
    if (symbol == name)
      return result;
  return std::nullopt;
}

Object foldReals(std::string_view symbol, double a, double b) {
  if (auto result = compare(symbol, a, b))
    return *result;
  if (symbol == "/" && b == 0)
    reject("division of {} by zero", a);
  for (auto [name, result] : {std::pair("+", a + b),
                              {"-", a - b},
                              {"*", a * b},
                              {"/", a / b},
                              {"**", std::pow(a, b)},
                              {"maximum", std::fmax(a, b)},
                              {"minimum", std::fmin(a, b)}})
    if (symbol == name)
      return result;
  reject("{} needs integers, but got {} and {}", symbol, a, b);
}

Object foldIntegers(std::string_view symbol, int64_t a, int64_t b) {
  if (auto result = compare(symbol, a, b))
    return *result;
  const bool divides = symbol == "//" || symbol == "%", shifts = symbol == "<<" || symbol == ">>";
  if (divides && b == 0)
    reject("division of {} by zero", a);
  if ((shifts || symbol == "**") && (b < 0 || b > 62))
    reject("{} needs a right side from 0 to 62, but got {}", symbol, b);

  __extension__ using Wide = __int128;
  auto checked = [&](Wide result) {
    if (result > INT64_MAX || result <= INT64_MIN)
      reject("{} {} {} does not fit 64 bits", a, symbol, b);
    return static_cast<int64_t>(result);
  };
  if (divides) {
    if (b == -1)
      return symbol == "//" ? checked(-Wide{a}) : 0;
    const int64_t quotient = llvm::divideFloorSigned(a, b);
    return symbol == "//" ? quotient : checked(a - (Wide{quotient} * b));
  }
  if (shifts)
    return symbol == ">>" ? a >> b : checked(Wide{a} << b);
  if (symbol == "**") {
    int64_t power = 1;
    for (int64_t i = 0; i < b; ++i)
      power = checked(Wide{power} * a);
    return power;
  }
  for (auto [name, result] : {std::pair("+", Wide{a} + b),
                              {"-", Wide{a} - b},
                              {"*", Wide{a} * b},
                              {"&", a & b},
                              {"|", a | b},
                              {"^", a ^ b},
                              {"maximum", std::max(a, b)},
                              {"minimum", std::min(a, b)}})
    if (symbol == name)
      return checked(result);
  return foldReals(symbol, static_cast<double>(a), static_cast<double>(b));
}

int64_t asInteger(const Object &number) {
  return number.get<bool>() ? *number.get<bool>() : *number.get<int64_t>();
}

double asReal(const Object &number) {
  return number.get<double>() ? *number.get<double>() : static_cast<double>(asInteger(number));
}

} // namespace

Object Object::of(const Constant &constant) {
  return std::visit([](const auto &value) { return Object(value); }, constant);
}

const std::vector<Object> *Object::items(Group::Kind kind) const {
  const auto *group = get<Group>();
  return group && group->kind == kind ? &group->items : nullptr;
}

std::optional<Constant> Object::constant() const {
  auto convert = []<typename T>(const T &value) -> std::optional<Constant> {
    if constexpr (llvm::is_one_of<T, bool, int64_t, double, std::string, DType>::value)
      return value;
    else
      return std::nullopt;
  };
  return std::visit(convert, static_cast<const variant &>(*this));
}

const Definition *Object::recordClass() const {
  const auto *record = items(Group::Record);
  return record ? record->front().get<Definition>() : nullptr;
}

llvm::ArrayRef<Object> Object::parts() const {
  if (const auto *record = items(Group::Record))
    return llvm::ArrayRef(*record).drop_front();
  return items(Group::Tuple) ? llvm::ArrayRef(*items(Group::Tuple)) : llvm::ArrayRef<Object>();
}

Object Object::withParts(llvm::function_ref<Object(const Object &)> change) const {
  Group changed{get<Group>()->kind, {}};
  if (const Definition *type = recordClass())
    changed.items.emplace_back(*type);
  for (const Object &part : parts())
    changed.items.push_back(change(part));
  return changed;
}

int64_t Object::integer(std::string_view what) const {
  if (!get<int64_t>())
    reject("{} must be a constant integer, but is {}", what, describe());
  return *get<int64_t>();
}

int64_t Object::extent(std::string_view what) const {
  const int64_t result = integer(what);
  if (result < 1 || result > kMaxExtent)
    reject("{} must be from 1 to {}, but is {}", what, kMaxExtent, result);
  return result;
}

DType Object::dtype(std::string_view what) const {
  if (!get<DType>())
    reject("{} must be a dtype, but is {}", what, describe());
  return *get<DType>();
}

bool Object::truth(std::string_view what) const {
  if (!isNumber() && !isNone())
    reject("{} must be a constant truth value, but is {}", what, describe());
  return isNumber() && asReal(*this) != 0;
}

const std::vector<Object> &Object::tuple(std::string_view what) const {
  if (!items(Group::Tuple))
    reject("{} must be a tuple or list, but is {}", what, describe());
  return *items(Group::Tuple);
}

std::string Object::describe() const {
  if (const auto known = constant())
    return toString(*known);
  if (value())
    return describeValue(value());
  if (const auto *tuple = items(Group::Tuple))
    return fmt::format("a tuple of {}", tuple->size());
  if (const Definition *type = recordClass())
    return "a record " + type->node->text;
  if (const auto *definition = get<Definition>(); definition && definition->node->kind == Node::Class)
    return "the class " + definition->node->text;
  if (const auto *module = get<Module *>())
    return (*module)->name;
  if (const auto *group = get<Group>(); group && group->kind != Group::Method)
    return std::array{"",    "a span", "a range", "a range", "a window", "a tensor type",
                      "':'", "unset",  "a slice"}
        .at(group->kind);
  return isNone() ? "None" : "a function";
}

Object foldBinary(std::string_view symbol, const Object &left, const Object &right) {
  if (left.get<bool>() && right.get<bool>() && (symbol == "&" || symbol == "|" || symbol == "^"))
    return foldIntegers(symbol, asInteger(left), asInteger(right)).truth("");
  if (left.isNumber() && right.isNumber() && symbol != "in" && !symbol.starts_with("is"))
    return left.get<double>() || right.get<double>()
               ? foldReals(symbol, asReal(left), asReal(right))
               : foldIntegers(symbol, asInteger(left), asInteger(right));
  if ((symbol == "is" || symbol == "is not") && right.isNone())
    return left.isNone() == (symbol == "is");
  if ((symbol == "==" || symbol == "!=") && (left.constant() || left.isNone()) &&
      (right.constant() || right.isNone()))
    return (left.constant() == right.constant()) == (symbol == "==");
  if (const auto sought = left.constant(); sought && symbol == "in")
    return llvm::any_of(right.tuple("the right side of 'in'"),
                        [&](const Object &item) { return item.constant() == sought; });
  if (symbol == "+" && left.items(Group::Tuple)) {
    std::vector<Object> joined = left.tuple("");
    llvm::append_range(joined, right.tuple("what is added to a tuple"));
    if (joined.size() > kMaxTupleItems)
      reject("a tuple has at most {} items, but this has {}", kMaxTupleItems, joined.size());
    return tupleOf(std::move(joined));
  }
  reject("{} cannot take {} and {}", symbol, left.describe(), right.describe());
}

} // namespace moejit::compiler
