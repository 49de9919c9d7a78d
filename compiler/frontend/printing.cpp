#include "compiler/frontend/printing.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

/// The run-time values of a line, with the texts around them.
class Line {
public:
  explicit Line(const Call &call) : call(call) {}

  void addAll(ArrayRef<Object> items, std::string_view separator) {
    for (const auto [i, item] : llvm::enumerate(items)) {
      texts.back() += i > 0 ? separator : "";
      add(item);
    }
  }

  void print() const {
    if (!values.empty())
      call.ir().make<PrintOp>(call.ir().getStrArrayAttr(llvm::to_vector_of<StringRef>(texts)), values);
    else if (call.print)
      call.print(texts.front());
  }

private:
  void add(const Object &item) {
    if (const auto *tuple = item.items(Group::Tuple)) {
      texts.back() += "(";
      addAll(*tuple, ", ");
      texts.back() += tuple->size() == 1 ? ",)" : ")";
    } else if (item.items(Group::Span) ||
               (item.value() && !isa<GlobalType, RingType>(item.value().getType()))) {
      const Value value = call.ir().registers(item);
      const Type element = elementOf(value);
      values.push_back(element.isInteger(64)
                           ? value
                           : call.ir().convert(value, element.isFloat() ? DType::F32 : DType::I32));
      texts.emplace_back();
    } else {
      texts.back() += item.get<std::string>() ? *item.get<std::string>() : item.describe();
    }
  }

  const Call &call;
  std::vector<std::string> texts{1};
  SmallVector<Value> values;
};

} // namespace

Object printLine(const Call &call) {
  Line line(call);
  line.addAll(call[0].parts(), " ");
  line.print();
  return {};
}

} // namespace moejit::compiler
