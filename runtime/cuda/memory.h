// Memory of a GPU or of the CPU. A GPU's context must be current.

#pragma once

#include <cstdint>
#include <memory>

namespace moejit::runtime {

std::shared_ptr<void> allocate(std::int64_t bytes, int device);

/// Either side may be on the host instead of the device. On a GPU this is work of the default stream.
void copyMemory(void *target, const void *source, std::int64_t bytes, int device);
void fillMemory(void *target, std::uint8_t byte, std::int64_t bytes, int device);

/// Waits for all of a device's work.
void synchronize(int device);

} // namespace moejit::runtime
