#include "runtime/support/messages.h"

#include <mutex>
#include <set>

namespace moejit::runtime {

void warn(const std::string &message) {
  static std::mutex mutex;
  static std::set<std::string> seen;
  const std::scoped_lock lock(mutex);
  if (seen.insert(message).second)
    std::fputs(fmt::format("moejit: warning: {}\n", message).c_str(), stderr);
}

} // namespace moejit::runtime
