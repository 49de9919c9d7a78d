#include "runtime/kernels/launch_timer.h"

#include "runtime/cuda/driver.h"
#include "runtime/cuda/memory.h"

#include <algorithm>
#include <ctime>

namespace moejit::runtime {
namespace {

/// Twice the largest L2. Filling this also keeps the GPU busy while the host queues the next launch.
constexpr std::int64_t kEvictorBytes = 256 << 20;

Owned<CUevent_st> recordEvent() {
  auto event = make(driver().cuEventDestroy, "make an event",
                    [](CUevent *made) { return driver().cuEventCreate(made, 0); });
  check(driver().cuEventRecord(event.get(), nullptr), "record a time");
  return event;
}

/// Unlike the wall clock, it stands still while other processes have the core.
double threadMicroseconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return (1e6 * static_cast<double>(time.tv_sec)) + (1e-3 * static_cast<double>(time.tv_nsec));
}

} // namespace

LaunchTimer::LaunchTimer(const UserKernel::Call &call, const WrittenTensors &written)
    : call(call), evictor(call.device == kCpu ? nullptr : allocate(kEvictorBytes, call.device)) {
  for (const WrittenTensors::Region &region : written.regions())
    if (region.isRead) {
      backups.emplace_back(region, allocate(region.bytes(), call.device));
      copyMemory(backups.back().second.get(), region.start, region.bytes(), call.device);
    }
}

void LaunchTimer::restore() const {
  for (const auto &[region, backup] : backups)
    copyMemory(region.start, backup.get(), region.bytes(), call.device);
}

double LaunchTimer::microseconds(const UserKernel::Loaded &kernel, int launches) const {
  if (call.device == kCpu) {
    restore();
    const double start = threadMicroseconds();
    kernel.launch(call, nullptr);
    return threadMicroseconds() - start;
  }
  std::vector<Owned<CUevent_st>> events;
  for (int i = 0; i < launches; ++i) {
    restore();
    fillMemory(evictor.get(), 0, kEvictorBytes, call.device);
    events.push_back(recordEvent());
    kernel.launch(call, nullptr);
    events.push_back(recordEvent());
  }
  synchronize(call.device);
  std::vector<float> milliseconds(launches);
  for (size_t i = 0; i < milliseconds.size(); ++i)
    check(driver().cuEventElapsedTime(&milliseconds[i], events[2 * i].get(), events[(2 * i) + 1].get()),
          "read a time");
  std::ranges::sort(milliseconds);
  return 1000.0 * milliseconds[launches / 2];
}

} // namespace moejit::runtime
