// Every measurement of a run, as lines of JSON. docs/tuning.md gives the format.

#pragma once

#include "runtime/support/files.h"
#include "runtime/support/json.h"
#include "tuner/session/device.h"

namespace moejit::tuner {

/// The end of the search for one token count.
struct Result {
  std::int64_t tokens = 0;
  std::string config;
  double microseconds = 0, defaultMicroseconds = 0;
  Load load;
};

/// What a journal of any format holds.
struct JournalFile {
  std::int64_t format = 0;
  runtime::Json run;                  ///< All that the measurements depend on.
  std::vector<runtime::Json> records; ///< The later lines, but for those that a kill cut short.
};

/// Throws ArgumentError.
JournalFile readJournal(const runtime::fs::path &path);

/// Processes may append to one journal together.
class Journal {
public:
  /// Opens or starts the journal of the run that `identity` describes. Refuses the journal of another.
  /// One in format 1 is from an earlier build, and is taken with a warning if all else agrees.
  Journal(const runtime::fs::path &path, const runtime::Json &identity);
  Journal(const Journal &) = delete;
  Journal &operator=(const Journal &) = delete;
  ~Journal();

  /// What its oldest times were measured with, for `Tuned::versions`.
  std::string versions() const;
  /// `kFailed` for a config that failed at any token count.
  std::optional<double> timeOf(std::int64_t tokens, const std::string &config) const;
  const std::map<std::int64_t, Result> &results() const { return finished; }
  /// Why, by config.
  const std::map<std::string, std::string> &failures() const { return failed; }

  void addTime(std::int64_t tokens, const std::string &config, double microseconds);
  void addFailure(const std::string &config, const std::string &why);
  void addResult(const Result &result);

  /// For a signal handler, which can do no more than write a prepared line.
  static std::string failureLine(const std::string &config, const std::string &why);
  void writeLine(std::string_view line) const noexcept;

private:
  void add(const runtime::Json &record);
  void remember(const runtime::Json &record);

  int descriptor = -1;
  std::int64_t format = 0;
  std::map<std::pair<std::int64_t, std::string>, double> times;
  std::map<std::string, std::string> failed;
  std::map<std::int64_t, Result> finished;
};

} // namespace moejit::tuner
