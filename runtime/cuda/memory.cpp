#include "runtime/cuda/memory.h"

#include "runtime/cuda/driver.h"
#include "runtime/support/tensors.h"

#include <bit>
#include <cstring>
#include <fmt/format.h>

namespace moejit::runtime {
namespace {

CUdeviceptr addressOf(const void *pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

} // namespace

std::shared_ptr<void> allocate(std::int64_t bytes, int device) {
  if (device == kCpu)
    return {::operator new(bytes), [](void *pointer) { ::operator delete(pointer); }};
  CUdeviceptr address = 0;
  check(driver().cuMemAlloc(&address, bytes),
        fmt::format("allocate {} MiB on the GPU", cdiv(bytes, 1 << 20)));
  return {std::bit_cast<void *>(address), [](void *pointer) { driver().cuMemFree(addressOf(pointer)); }};
}

void copyMemory(void *target, const void *source, std::int64_t bytes, int device) {
  if (device == kCpu)
    std::memcpy(target, source, bytes);
  else
    check(driver().cuMemcpy(addressOf(target), addressOf(source), bytes), "copy memory");
}

void fillMemory(void *target, std::uint8_t byte, std::int64_t bytes, int device) {
  if (device == kCpu)
    std::memset(target, byte, bytes);
  else
    check(driver().cuMemsetD8(addressOf(target), byte, bytes), "fill memory");
}

void synchronize(int device) {
  if (device != kCpu)
    check(driver().cuCtxSynchronize(), "wait for the GPU");
}

} // namespace moejit::runtime
