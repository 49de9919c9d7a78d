#include "tuner/cli/commands.h"

#include "runtime/support/output.h"

#include <fmt/format.h>
#include <set>

namespace moejit::tuner {

void Command::print(const runtime::Json &result, std::string_view text) const {
  const std::string output = json ? runtime::dumpJson(result, 2) + "\n" : std::string(text);
  std::fwrite(output.data(), 1, output.size(), stdout);
  runtime::flushOutput();
}

CLI::Option *addTokenCounts(CLI::App &command, std::vector<std::int64_t> &counts, const std::string &help) {
  return command.add_option("--tokens,--batch-size", counts, help)
      ->delimiter(',')
      ->check(CLI::Range(1, 1 << 20));
}

void BatchOptions::addTo(CLI::App &command) {
  addTokenCounts(command, given, "Token counts; by default from 1 to 8192");
  auto *uneven =
      command.add_option("--skew", skew, "Spread of a router bias per expert; 1 is strongly uneven")
          ->check(CLI::Range(0.0, 100.0));
  command
      .add_option("--routing", routingFile,
                  "Recorded expert ids to use: a .npy file of shape (tokens, top-k)")
      ->excludes(uneven);
  command.add_option("--seed", seed, "Of the random weights and routing");
}

std::vector<std::int64_t> BatchOptions::tokens(std::vector<std::int64_t> unlessGiven) const {
  const std::set<std::int64_t> unique(given.begin(), given.end());
  return given.empty() ? std::move(unlessGiven) : std::vector(unique.begin(), unique.end());
}

Routing BatchOptions::routing(const Shard &shard) const {
  Routing routing{skew, {}, shard.sharedExperts};
  if (!routingFile.empty())
    routing.recorded = readRecordedIds(routingFile, routing.routedPart(shard.layer(runtime::Gpu())));
  return routing;
}

} // namespace moejit::tuner
