#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <sched.h>
#include <thread>

namespace moejit::runtime {

/// The cores that this process may use.
inline int coreCount() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

/// Runs `job(0)` to `job(count - 1)` on other threads, starting them in order.
class ParallelJobs {
public:
  ParallelJobs(size_t count, int threads, const std::function<void(size_t)> &job) {
    for (size_t i = 0; i < count; ++i)
      results.push_back(jobs.emplace_back([=] { job(i); }).get_future());
    while (std::ssize(pool) < threads && pool.size() < count)
      pool.emplace_back([this] {
        for (size_t i = next++; i < jobs.size(); i = next++)
          jobs[i]();
      });
  }
  ParallelJobs(const ParallelJobs &) = delete;
  ParallelJobs &operator=(const ParallelJobs &) = delete;
  ~ParallelJobs() { next = jobs.size(); }

  /// Waits for one job, and throws what it threw.
  void await(size_t index) { results[index].get(); }

  void awaitAll() {
    for (std::future<void> &result : results)
      result.get();
  }

private:
  std::vector<std::packaged_task<void()>> jobs;
  std::vector<std::future<void>> results;
  std::atomic<size_t> next = 0;
  std::vector<std::jthread> pool;
};

} // namespace moejit::runtime
