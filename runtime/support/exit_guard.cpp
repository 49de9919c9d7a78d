#include "runtime/support/exit_guard.h"

#include <atomic>
#include <chrono>
#include <pthread.h>
#include <sys/syscall.h>
#include <thread>
#include <unistd.h>

// The library is linked with --wrap=__cxa_atexit, which sends the registration of every static destructor
// here. NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming, misc-use-internal-linkage)
extern "C" int __wrap___cxa_atexit(void (*)(void *), void *, void *) { return 0; }
extern "C" int __real___cxa_atexit(void (*handler)(void *), void *argument, void *library);
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming, misc-use-internal-linkage)

namespace moejit::runtime {
namespace {

constexpr std::chrono::seconds kLongestExit{5};

/// Guards read. The exit writes, and never unlocks.
pthread_rwlock_t lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
thread_local bool guarded = false;

void awaitGuards(void * /*unused*/) {
  static std::atomic_flag exiting;
  if (exiting.test_and_set())
    return;
  if (guarded) // A signal handler has called `exit`.
    pthread_rwlock_unlock(&lock);
  pthread_rwlock_wrlock(&lock);
}

/// NVRTC also registers destructors in the middle of its first compile. Only the destructors of the exiting
/// thread's own objects run before those, and the main thread's run at no other time.
[[gnu::constructor]] void watchMainThread() {
  struct AtThreadExit {
    ~AtThreadExit() { awaitGuards(nullptr); }
  };
  if (syscall(SYS_gettid) == getpid()) // glibc has gettid only from 2.30 on.
    thread_local const AtThreadExit watch;
}

} // namespace

ExitGuard::ExitGuard() : tooLate(pthread_rwlock_tryrdlock(&lock) != 0) {
  guarded = !tooLate;
  if (tooLate) {
    static const auto kDeadline = std::chrono::steady_clock::now() + kLongestExit;
    std::this_thread::sleep_until(kDeadline);
  }
}

ExitGuard::~ExitGuard() {
  if (tooLate)
    return;
  precedeExitHandlers();
  guarded = false;
  pthread_rwlock_unlock(&lock);
}

void ExitGuard::precedeExitHandlers() { __real___cxa_atexit(awaitGuards, nullptr, nullptr); }

} // namespace moejit::runtime
