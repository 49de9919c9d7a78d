#include "tuner/session/journal.h"

#include "runtime/support/messages.h"
#include "runtime/tables/sidecar.h"
#include "tuner/search/search.h"
#include "tuner/session/journal_format1.h"

#include <fcntl.h>
#include <unistd.h>

namespace moejit::tuner {
namespace {

using namespace runtime;

constexpr int kFormat = 2;

/// A line starts with its break, so one that a kill cut short does not spoil the next.
std::string lineOf(const Json &record) { return "\n" + dumpJson(record); }

/// Null for a line that is not whole.
Json recordOf(const std::string &line) try { return parseJson(line, ""); } catch (const ArgumentError &) {
  return nullptr;
}

void expectRun(const JournalFile &journal, const Json &identity, const fs::path &path) {
  if (dumpJson(journal.run) == dumpJson(identity))
    return;
  try {
    if (journal.format == 1 && isSameRunInFormat1(journal.run, identity))
      return warn(
          fmt::format("{} was measured with an earlier release, and does not say with which MOEJIT_ARCH; "
                      "remove it to measure everything again",
                      path.string()));
  } catch (const std::exception &error) {
    refuse("{} is not a journal of jit-tune: {}; remove it or name another", path.string(), error.what());
  }
  refuse("{} is not a journal of this layer, GPU, routing and build; remove it or name another",
         path.string());
}

} // namespace

JournalFile readJournal(const fs::path &path) {
  std::istringstream lines(readFile(path));
  std::string line;
  std::getline(lines, line);
  const Json header = recordOf(line);
  if (!header.contains("format") || !header.contains("run"))
    refuse("{} is not a journal: its first line must have a format and a run", path.string());
  JournalFile journal{integerOf(header.at("format")).value_or(0), header.at("run"), {}};
  if (journal.format < 1 || journal.format > kFormat)
    refuse("{}: this moejit reads journals of formats 1 to {}, but this has format {:.60}", path.string(),
           kFormat, dumpJson(header.at("format")));
  while (std::getline(lines, line))
    if (Json record = recordOf(line); record.is_object())
      journal.records.push_back(std::move(record));
  return journal;
}

Journal::Journal(const fs::path &path, const Json &identity) {
  if (std::error_code ignored; !fs::exists(path, ignored) || fs::is_empty(path, ignored))
    replaceFile(path, dumpJson({{"format", kFormat}, {"run", identity}}));
  const JournalFile journal = readJournal(path);
  expectRun(journal, identity, path);
  format = journal.format;
  for (const Json &record : journal.records)
    try {
      remember(record);
    } catch (const Json::exception &) {
      continue;
    }
  descriptor = open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  if (descriptor < 0)
    refuse("cannot write {}: {}", path.string(), std::strerror(errno));
}

Journal::~Journal() { close(descriptor); }

std::string Journal::versions() const {
  return format == 1 ? std::string(kVersionsOfFormat1) : currentVersions();
}

void Journal::remember(const Json &record) {
  auto number = [&](const char *key) {
    return record.at(key).is_null() ? kFailed : record.at(key).get<double>();
  };
  if (record.contains("failure")) {
    failed[record.at("config")] = record.at("failure");
  } else if (record.contains("winner")) {
    const Result result{record.at("tokens"),
                        record.at("winner"),
                        number("microseconds"),
                        number("default_microseconds"),
                        {number("experts"), number("routes")}};
    finished[result.tokens] = result;
  } else {
    times[{record.at("tokens"), record.at("config")}] = number("microseconds");
  }
}

std::optional<double> Journal::timeOf(std::int64_t tokens, const std::string &config) const {
  if (failed.contains(config))
    return kFailed;
  const auto found = times.find({tokens, config});
  return found == times.end() ? std::nullopt : std::optional(found->second);
}

void Journal::add(const Json &record) {
  writeLine(lineOf(record));
  remember(record);
}

void Journal::addTime(std::int64_t tokens, const std::string &config, double microseconds) {
  add({{"tokens", tokens}, {"config", config}, {"microseconds", microseconds}});
}

void Journal::addFailure(const std::string &config, const std::string &why) {
  add({{"config", config}, {"failure", why}});
}

void Journal::addResult(const Result &result) {
  add({{"tokens", result.tokens},
       {"winner", result.config},
       {"microseconds", result.microseconds},
       {"default_microseconds", result.defaultMicroseconds},
       {"experts", result.load.experts},
       {"routes", result.load.routes}});
}

std::string Journal::failureLine(const std::string &config, const std::string &why) {
  return lineOf({{"config", config}, {"failure", why}});
}

void Journal::writeLine(std::string_view line) const noexcept {
  // Going on without a journal could blame the same config for ever.
  if (write(descriptor, line.data(), line.size()) != std::ssize(line)) {
    constexpr std::string_view kMessage = "error: cannot write the journal; is the disk full?\n";
    [[maybe_unused]] const auto ignored = write(STDERR_FILENO, kMessage.data(), kMessage.size());
    _exit(1);
  }
}

} // namespace moejit::tuner
