// The kernel's options and arguments.

#include "compiler/frontend/evaluator.h"
#include "compiler/ordering/attributes.h"
#include "compiler/overlaps.h"

using namespace mlir;
using namespace moejit::tile;

namespace moejit::compiler {
namespace {

constexpr size_t kMaxArguments = 256, kMaxRecordDepth = 16;

void declareOverlaps(KernelOp kernel, const Parameters &parameters) {
  mlir::Builder attributes(kernel);
  SmallVector<Attribute> overlaps;
  for (const auto &[parameter, same] : parameters) {
    if (!StringRef(parameter).contains(kOverlaps))
      continue;
    auto numberOf = [&](StringRef name) {
      const auto *found = llvm::find(kernel.getNames(), attributes.getStringAttr(name));
      if (found == kernel.getNames().end())
        reject("the kernel has no argument {} that could overlap another", name.str());
      return static_cast<int32_t>(found - kernel.getNames().begin());
    };
    const auto [first, second] = StringRef(parameter).split(kOverlaps);
    overlaps.push_back(
        attributes.getDenseI32ArrayAttr({numberOf(first), numberOf(second), same == Constant(true) ? 1 : 0}));
  }
  if (!overlaps.empty())
    kernel->setAttr(kOverlapsAttr, attributes.getArrayAttr(overlaps));
}

/// The type of an argument that is declared as a tensor. Appends the name of each extent, or "" for a
/// constant.
Type tensorTypeOf(Type element, ArrayRef<Object> extents, SmallVector<StringRef> &names) {
  Shape shape;
  for (const Object &extent : extents) {
    const auto *name = extent.get<std::string>();
    names.push_back(name ? StringRef(*name) : "");
    shape.push_back(name ? ShapedType::kDynamic : extent.integer("a tensor's extent"));
    if (!name && (shape.back() < 1 || shape.back() > INT32_MAX))
      reject("a tensor's extent must be from 1 to 2**31 - 1, but is {}", shape.back());
  }
  return GlobalType::get(element.getContext(), shape, storedTypeOf(dtypeOf(element), element.getContext()));
}

ArrayAttr appended(ArrayAttr array, Attribute item) {
  SmallVector<Attribute> items(array.getValue());
  items.push_back(item);
  return ArrayAttr::get(item.getContext(), items);
}

} // namespace

void Evaluator::setOptions(KernelOp kernel, const Node &decorator) {
  if (decorator.kind != Node::Call)
    return;
  const Arguments arguments = evaluateAll(ArrayRef(decorator.children).drop_front());
  if (!arguments.positional.empty())
    reject("@kernel takes its options by name");
  for (const auto &[name, value] : arguments.keywords) {
    if (!llvm::is_contained({"warpgroups", "teams", "blocks_per_sm", "cluster", "max_instructions"}, name))
      reject("@kernel takes warpgroups, teams, blocks_per_sm, cluster and max_instructions, but not {}",
             name);
    kernel->setAttr(name, builder->getI64IntegerAttr(value.integer(name)));
  }
}

Object Evaluator::addArgument(KernelOp kernel, const Node &parameter, const std::string &name) {
  moveTo(parameter);
  if (parameter[0].kind == Node::Absent || parameter[1].kind != Node::Absent || parameter.text[0] == '*')
    reject("the kernel's argument {} needs a type, and can have no default", name);
  const Object annotation = evaluate(parameter[0]);
  if (const auto *type = annotation.get<Definition>(); type && type->node->kind == Node::Class)
    return addRecordArgument(kernel, *type, name);

  const auto *tensor = annotation.items(Group::TensorType);
  if (tensor && (tensor->size() < 2 || tensor->size() > Tensor::kMaxRank + 1))
    reject("Tensor takes a dtype and 1 to {} extents", Tensor::kMaxRank);
  const Object &element = tensor ? tensor->front() : annotation;
  if (element.isNone())
    return {};
  if (kernel.getNames().size() == kMaxArguments)
    reject("a kernel has at most {} arguments, counting each field of a record", kMaxArguments);

  Type type = typeOf(element.dtype("an argument's type"), kernel.getContext());
  SmallVector<StringRef> extentNames;
  if (tensor)
    type = tensorTypeOf(type, ArrayRef(*tensor).drop_front(), extentNames);
  kernel.setNamesAttr(appended(kernel.getNames(), builder->getStringAttr(name)));
  kernel.setExtentsAttr(appended(kernel.getExtentsAttr(), builder->getStrArrayAttr(extentNames)));
  return Value(kernel.getBody()->addArgument(type, builder->getLoc()));
}

Object Evaluator::addRecordArgument(KernelOp kernel, const Definition &type, const std::string &name) {
  if (frames.size() > kMaxRecordDepth)
    reject("records nest at most {} deep in a kernel's argument", kMaxRecordDepth);
  // The fields' types are written in the names of the record's own module.
  frames.emplace_back(type.module);
  Group record{Group::Record, {type}};
  for (const Node &field : (*type.node)[0].children)
    record.items.push_back(addArgument(kernel, field, name + "." + field.text));
  frames.pop_back();
  return record;
}

void Evaluator::openKernel(const Node &definition) {
  Builder &ir = *builder;
  auto kernel = KernelOp::create(ir, definition.text, ir.getArrayAttr({}), /*warpgroups=*/1, /*teams=*/1,
                                 /*blocks_per_sm=*/1, /*cluster=*/1, /*shared_bytes=*/0, ArrayAttr(),
                                 ArrayRef<int32_t>(), ArrayRef<int32_t>(), StringAttr());
  kernel.setExtentsAttr(ir.getArrayAttr({}));
  ir.createBlock(&kernel.getRegion());
  setOptions(kernel, definition[2]);
  for (const Node &parameter : definition[0].children) {
    Object argument = addArgument(kernel, parameter, parameter.text);
    names()[parameter.text] = std::move(argument);
  }
  declareOverlaps(kernel, parameters);
  ir.errors.check(kernel.verify());
}

} // namespace moejit::compiler
