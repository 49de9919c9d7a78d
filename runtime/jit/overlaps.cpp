#include "runtime/jit/overlaps.h"

#include "compiler/overlaps.h"
#include "runtime/support/expectations.h"
#include "runtime/support/messages.h"
#include "runtime/support/tensors.h"

#include <algorithm>
#include <fmt/ranges.h>

namespace moejit::runtime {
namespace {

/// The sums of steps along some axes, in bytes.
class Offsets {
public:
  /// Allows from `fewest` to `most` steps of a stride.
  void add(std::int64_t stride, std::int64_t fewest, std::int64_t most) {
    if (stride > 0 && fewest < most)
      mostSteps[stride] += most - fewest;
    smallest += stride * fewest;
    spread += stride * (most - fewest);
  }

  /// Also true if the search gives up, which takes strides that interleave irregularly.
  bool mayInclude(std::int64_t offset) const {
    int tries = 10'000;
    return search(mostSteps.begin(), offset - smallest, spread, tries);
  }

private:
  using Steps = std::map<std::int64_t, std::int64_t, std::greater<>>;

  /// Whether the axes from `axis` on, which together reach as far as `reach`, can add up to `offset`.
  bool search(Steps::const_iterator axis, std::int64_t offset, std::int64_t reach, int &tries) const {
    if (offset < 0 || offset > reach)
      return false;
    if (axis == mostSteps.end() || --tries < 0)
      return true;
    const auto [stride, most] = *axis;
    const std::int64_t rest = reach - (stride * most);
    for (std::int64_t steps = std::min(most, offset / stride);
         steps >= 0 && offset - (steps * stride) <= rest; --steps)
      if (search(std::next(axis), offset - (steps * stride), rest, tries))
        return true;
    return false;
  }

  Steps mostSteps; ///< By stride.
  std::int64_t smallest = 0, spread = 0;
};

/// Views such as the left and right halves of a matrix interleave without that.
bool shareAnElement(const Tensor &a, const Tensor &b) {
  if (!overlap(a, b))
    return false;
  Offsets distances;
  distances.add(1, 1 - sizeOf(b.dtype), sizeOf(a.dtype) - 1);
  for (int axis = 0; axis < a.rank; ++axis)
    distances.add(strideBytes(a, axis), 0, a.shape[axis] - 1);
  for (int axis = 0; axis < b.rank; ++axis)
    distances.add(strideBytes(b, axis), 1 - b.shape[axis], 0);
  return distances.mayInclude(reinterpret_cast<std::intptr_t>(b.data) -
                              reinterpret_cast<std::intptr_t>(a.data));
}

bool overlapsItself(const Tensor &tensor) {
  if (isContiguous(tensor))
    return false;
  // Two different positions differ on some first axis.
  for (int first = 0; first < tensor.rank; ++first) {
    if (tensor.shape[first] == 1)
      continue;
    Offsets distances;
    for (int axis = first; axis < tensor.rank; ++axis)
      distances.add(strideBytes(tensor, axis), axis == first ? 1 : 1 - tensor.shape[axis],
                    tensor.shape[axis] - 1);
    if (distances.mayInclude(0))
      return true;
  }
  return false;
}

bool isSameView(const Tensor &a, const Tensor &b) {
  if (a.data != b.data || sizeOf(a.dtype) != sizeOf(b.dtype) || !std::ranges::equal(shapeOf(a), shapeOf(b)))
    return false;
  for (int axis = 0; axis < a.rank; ++axis)
    if (strideBytes(a, axis) != strideBytes(b, axis))
      return false;
  return true;
}

} // namespace

Parameters findOverlaps(const compiler::Signature &signature, Arguments arguments) {
  Parameters overlaps;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto *tensor = std::get_if<Tensor>(&arguments[i]);
    if (!tensor)
      continue;
    const auto &declared = signature.arguments[i];
    if (declared.written && overlapsItself(*tensor))
      refuse("{} is written, so its elements must not overlap, but it is {} with strides of {}",
             declared.name, describe(*tensor), std::span(tensor->strides).first(tensor->rank));
    for (size_t j = 0; j < i; ++j)
      if (const auto *earlier = std::get_if<Tensor>(&arguments[j]);
          earlier && (declared.written || signature.arguments[j].written) &&
          shareAnElement(*earlier, *tensor))
        overlaps[fmt::format("{}{}{}", signature.arguments[j].name, compiler::kOverlaps, declared.name)] =
            isSameView(*earlier, *tensor);
  }
  return overlaps;
}

} // namespace moejit::runtime
