#include "runtime/kernels/written_tensors.h"

#include "runtime/cuda/memory.h"
#include "runtime/kernels/comparison.h"
#include "runtime/support/messages.h"
#include "runtime/support/tensors.h"

namespace moejit::runtime {

WrittenTensors::WrittenTensors(const UserKernel::Call &call, const std::vector<bool> &isRead)
    : device(call.device) {
  for (size_t i = 0; i < call.arguments.size(); ++i)
    if (const auto *tensor = std::get_if<Tensor>(&call.arguments[i]);
        tensor && call.declared.arguments[i].written && elementCount(*tensor) > 0)
      // Where arguments overlap, one may be read by way of another.
      tensors.push_back({call.declared.arguments[i].name, *tensor, isRead[i] || !call.overlaps.empty()});

  std::vector<Written> byAddress = tensors;
  std::ranges::sort(byAddress, {}, [](const Written &written) { return written.tensor.data; });
  for (const Written &written : byAddress) {
    auto *start = static_cast<std::byte *>(written.tensor.data);
    if (spans.empty() || spans.back().end <= start)
      spans.push_back({start, start, false});
    spans.back().end = std::max(spans.back().end, start + spannedBytes(written.tensor));
    spans.back().isRead |= written.isRead;
  }

  poisoned = original = read();
  for (const Written &written : tensors) {
    if (written.isRead)
      continue;
    const auto [region, offset] = find(written.tensor);
    for (const std::int64_t row : rowOffsets(written.tensor))
      std::fill_n(&poisoned[region][offset + row], rowBytes(written.tensor), std::byte{0xFF});
  }
}

WrittenTensors::~WrittenTensors() {
  try {
    write(original);
  } catch (const Error &error) { // Only after a kernel has crashed, which its launch reports.
    warn(error.what());
  }
}

std::pair<size_t, std::int64_t> WrittenTensors::find(const Tensor &tensor) const {
  const auto *start = static_cast<const std::byte *>(tensor.data);
  const auto region = std::ranges::find_if(spans, [&](const Region &span) { return start < span.end; });
  return {region - spans.begin(), start - region->start};
}

WrittenTensors::Image WrittenTensors::read() const {
  synchronize(device);
  Image image;
  for (const Region &region : spans)
    copyMemory(image.emplace_back(region.bytes()).data(), region.start, region.bytes(), device);
  return image;
}

void WrittenTensors::write(const Image &image) const {
  synchronize(device);
  for (size_t i = 0; i < spans.size(); ++i)
    copyMemory(spans[i].start, image[i].data(), spans[i].bytes(), device);
  synchronize(device);
}

std::string WrittenTensors::difference(const Image &actual, const Image &expected,
                                       std::optional<double> tolerance) const {
  for (const Written &written : tensors) {
    const auto [region, offset] = find(written.tensor);
    if (const std::string found =
            firstDifference(written.tensor, &actual[region][offset], &expected[region][offset],
                            tolerance.value_or(defaultTolerance(written.tensor.dtype)));
        !found.empty())
      return written.name + found;
  }
  return "";
}

} // namespace moejit::runtime
