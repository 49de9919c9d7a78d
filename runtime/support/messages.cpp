#include "runtime/support/messages.h"

#include <atomic>
#include <mutex>
#include <set>

namespace moejit::runtime {

namespace {

void print(const std::string &message) {
  std::fputs(fmt::format("moejit: warning: {}\n", message).c_str(), stderr);
}

std::atomic<void (*)(const std::string &)> report = print;
std::atomic<void (*)(const std::string &)> output =
    +[](const std::string &line) { fmt::print("{}\n", line); };

bool isNew(const std::string &message) {
  static std::mutex mutex;
  static std::set<std::string> seen;
  const std::scoped_lock lock(mutex);
  return seen.insert(message).second;
}

} // namespace

void warn(const std::string &message) {
  if (isNew(message))
    report.load()(message);
}

void redirectWarnings(void (*sink)(const std::string &message)) { report = sink; }

void printLine(const std::string &line) { output.load()(line); }

void redirectPrints(void (*sink)(const std::string &line)) { output = sink; }

} // namespace moejit::runtime
