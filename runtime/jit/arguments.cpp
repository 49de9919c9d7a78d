#include "runtime/jit/arguments.h"

#include "runtime/support/expectations.h"
#include "runtime/support/messages.h"
#include "runtime/support/tensors.h"

#include <algorithm>
#include <fmt/ranges.h>

namespace moejit::runtime {
namespace {

using compiler::Signature;

std::string describe(const Signature::Argument &argument) {
  std::vector<std::string> extents;
  extents.reserve(argument.shape.size());
  for (const std::int64_t extent : argument.shape)
    extents.push_back(extent == Signature::kRunTimeExtent ? argument.extentNames[extents.size()]
                                                          : std::to_string(extent));
  return fmt::format("{}[{}]", nameOf(argument.dtype), fmt::join(extents, ", "));
}

void checkTensor(const Signature::Argument &wanted, const Tensor &tensor, int device) {
  auto fits = [](std::int64_t extent, std::int64_t actual) {
    return extent == Signature::kRunTimeExtent ? actual >= 0 && actual <= INT32_MAX : extent == actual;
  };
  if (tensor.dtype != wanted.dtype || !std::ranges::equal(wanted.shape, shapeOf(tensor), fits))
    refuse("{} must be {}, but is {}", wanted.name, describe(wanted), runtime::describe(tensor));
  if (tensor.device != device)
    refuse("{} must be on {}, but is on {}", wanted.name, describeDevice(device),
           describeDevice(tensor.device));
  if (elementCount(tensor) == 0)
    return;

  if (!tensor.data)
    refuse("{} has a null address", wanted.name);
  for (int axis = 0; axis + 1 < tensor.rank; ++axis) {
    const std::int64_t stride = strideBytes(tensor, axis);
    if (stride < (wanted.written ? 1 : 0) || stride > UINT32_MAX)
      refuse("{} cannot have a stride of {} bytes on axis {}; it must be from {} to under 4 GiB", wanted.name,
             stride, axis, wanted.written ? 1 : 0);
  }
  expectAlignedRows(wanted.name, tensor, wanted.alignment);
}

void checkExtentsAgree(const Signature &signature, Arguments arguments) {
  struct Named {
    std::string_view name, owner;
    std::int64_t extent;
  };
  thread_local std::vector<Named> seen;
  seen.clear();
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Signature::Argument &argument = signature.arguments[i];
    for (size_t axis = 0; axis < argument.shape.size(); ++axis) {
      if (argument.shape[axis] != Signature::kRunTimeExtent)
        continue;
      const Named own{argument.extentNames[axis], argument.name, std::get<Tensor>(arguments[i]).shape[axis]};
      const auto other = std::ranges::find(seen, own.name, &Named::name);
      if (other == seen.end())
        seen.push_back(own);
      else if (other->extent != own.extent)
        refuse("\"{}\" is {} in {}, but {} in {}", own.name, other->extent, other->owner, own.extent,
               own.owner);
    }
  }
}

} // namespace

void checkArguments(const Signature &signature, Arguments arguments, int device) {
  if (arguments.size() != signature.arguments.size())
    refuse("{} takes {} arguments, but got {}", signature.name, signature.arguments.size(), arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Signature::Argument &wanted = signature.arguments[i];
    const auto *tensor = std::get_if<Tensor>(&arguments[i]);
    if (wanted.shape.empty()) {
      const bool isFloat = std::holds_alternative<float>(arguments[i]);
      if (tensor || isFloat != (wanted.dtype == DType::F32))
        refuse("{} must be one {}, but is {}", wanted.name, nameOf(wanted.dtype),
               tensor    ? "a tensor"
               : isFloat ? "a float"
                         : "an integer");
    } else if (tensor) {
      checkTensor(wanted, *tensor, device);
    } else {
      refuse("{} must be {}, but is a number", wanted.name, describe(wanted));
    }
  }
  checkExtentsAgree(signature, arguments);
}

} // namespace moejit::runtime
