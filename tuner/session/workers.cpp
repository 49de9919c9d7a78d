#include "tuner/session/workers.h"

#include "moejit/error.h"

#include <atomic>
#include <csignal>
#include <fmt/format.h>
#include <sstream>
#include <sys/prctl.h>
#include <sys/wait.h>

namespace moejit::tuner {
namespace {

constexpr int kStartAgain = 75;
/// So many that the GPU, not a config, is to blame.
constexpr int kMostRestarts = 50;

thread_local const CrashGuard *ownGuard = nullptr;
std::atomic<const CrashGuard *> timedGuard;

pid_t spawn(const std::function<void()> &work) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child < 0)
    throw Error(fmt::format("cannot start a worker: {}", std::strerror(errno)));
  if (child > 0)
    return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  int status = 0;
  try {
    work();
  } catch (const std::exception &error) {
    fmt::print(stderr, "error: {}\n", error.what());
    status = 1;
  }
  std::fflush(nullptr);
  _exit(status);
}

} // namespace

void runWorkers(int count, const std::function<void(int)> &work) {
  std::map<pid_t, int> running;
  auto start = [&](int index) {
    running[spawn([&] {
      for (const int number : {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE, SIGALRM})
        std::signal(number, CrashGuard::onSignal);
      work(index);
    })] = index;
  };
  for (int index = 0; index < count; ++index)
    start(index);
  std::string failure;
  for (int restarts = 0, status = 0; !running.empty();) {
    const auto ended = running.extract(wait(&status));
    if (ended.empty() || status == 0)
      continue;
    if (WIFSIGNALED(status))
      failure = fmt::format("a worker was ended by a signal: {}", strsignal(WTERMSIG(status)));
    else if (WEXITSTATUS(status) != kStartAgain)
      failure = "a worker failed";
    else if (++restarts > kMostRestarts)
      failure = fmt::format("{} configs faulted or hung, so the GPU may be unwell", restarts);
    else
      start(ended.mapped());
  }
  if (!failure.empty())
    throw Error(failure + "; the same command resumes");
}

Ending runChild(const std::function<void(std::FILE *)> &work) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE *)> channel(std::tmpfile(), std::fclose);
  if (!channel)
    throw Error(fmt::format("cannot make a temporary file: {}", std::strerror(errno)));
  int status = 0;
  waitpid(spawn([&] { work(channel.get()); }), &status, 0);
  std::string output(lseek(fileno(channel.get()), 0, SEEK_END), '\0');
  output.resize(std::max<ssize_t>(pread(fileno(channel.get()), output.data(), output.size(), 0), 0));
  return {output, status};
}

std::string inChildProcess(const std::function<std::string()> &work) {
  const Ending ending = runChild([&](std::FILE *channel) { std::fputs(work().c_str(), channel); });
  if (ending.status != 0)
    throw Error("cannot use the GPU");
  return ending.output;
}

std::optional<runtime::Card> probeCard(int ordinal) {
  using namespace runtime;
  std::istringstream answer(inChildProcess([&] {
    if (gpuCount() == 0)
      return std::string();
    const auto &[gpu, uuid, driverVersion] = cardOf(ordinal);
    return fmt::format("{} {} {} {} {}", uuid, driverVersion, gpu.multiprocessors, gpu.target->name,
                       gpu.name);
  }));
  Card card;
  int multiprocessors = 0;
  std::string architecture, name;
  if (!std::getline(answer >> card.uuid >> card.driverVersion >> multiprocessors >> architecture >> std::ws,
                    name))
    return std::nullopt;
  card.gpu = gpuNamed(name, compiler::targetNamed(architecture));
  card.gpu.target = &compiler::targetNamed(architecture);
  card.gpu.multiprocessors = multiprocessors;
  return card;
}

CrashGuard::CrashGuard(const Journal &journal, const std::string &config, unsigned seconds)
    : journal(journal), config(config), crashLine(Journal::failureLine(config, "crashed")),
      hangLine(Journal::failureLine(config, fmt::format("hung for {} s", seconds))), timed(seconds > 0) {
  ownGuard = this;
  if (timed) {
    timedGuard = this;
    alarm(seconds);
  }
}

CrashGuard::~CrashGuard() {
  ownGuard = nullptr;
  if (timed) {
    alarm(0);
    timedGuard = nullptr;
  }
}

void CrashGuard::blame(const std::string &why) const {
  journal.writeLine(Journal::failureLine(config, why));
  _exit(kStartAgain);
}

void CrashGuard::onSignal(int number) {
  if (const CrashGuard *crashGuard = number == SIGALRM ? timedGuard.load() : ownGuard) {
    crashGuard->journal.writeLine(number == SIGALRM ? crashGuard->hangLine : crashGuard->crashLine);
    _exit(kStartAgain);
  }
  std::signal(number, SIG_DFL);
  std::raise(number);
}

} // namespace moejit::tuner
