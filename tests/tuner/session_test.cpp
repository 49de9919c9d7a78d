// A tuning run on a device that goes wrong in every way.

#include "moejit/error.h"
#include "runtime/jit/code_path.h"
#include "runtime/selection/ranking.h"
#include "runtime/tables/store.h"
#include "tests/support.h"
#include "tuner/session/device_timer.h"
#include "tuner/session/tuning.h"

#include <csignal>
#include <fstream>
#include <set>

namespace moejit::tests {
namespace {

using namespace runtime;
using namespace tuner;

/// Workers are other processes, so what they do is counted in a file.
class FakeDevice final : public Device {
public:
  using Hook = std::function<void(std::string_view stage, std::int64_t tokens, const Config &config)>;

  FakeDevice(const Layer &layer, Hook hook) : workload{layer, gpuOf(kCpu)}, hook(std::move(hook)) {}

  Load setTokens(std::int64_t tokens) override {
    workload.tokens = tokens;
    return {workload.activeExperts(), workload.routes()};
  }
  void compile(const Config &config) override { hook("compile", workload.tokens, config); }
  void check(const Config &config) override { hook("check", workload.tokens, config); }
  /// The cost model's time, halved for BLOCK_M=24.
  double microseconds(const Config &config, int /*replays*/) override {
    return CostModel(workload).layerTime(config) / (config.front()("BLOCK_M") == 24 ? 2 : 1);
  }
  bool agree(const Config &config, const Config & /*other*/) override try {
    hook("agree", workload.tokens, config);
    return true;
  } catch (const Rejected &) {
    return false;
  }

private:
  Workload workload;
  Hook hook;
};

class Session : public testing::Test {
protected:
  void SetUp() override {
    tuning.layer = makeLayer("bf16", 64, 2, 1024, 1024);
    tuning.gpu = gpuOf(kCpu);
    tuning.tokens = {256, 512};
    tuning.table = folder / "table.json";
    tuning.journal = folder / "journal";
    tuning.identity = "test";
    tuning.hangSeconds = 1;
  }

  void run(const FakeDevice::Hook &hook) {
    tuning.makeDevice = [&](int) { return std::make_unique<FakeDevice>(tuning.layer, hook); };
    tune(tuning);
  }
  std::map<std::int64_t, Tuned> saved() const {
    return parseSidecar(readFile(sidecarOf(tuning.table.string())), "").models.at(ModelKey::of(tuning.layer));
  }
  /// True once, across processes.
  bool firstTime(const std::string &event) const { return fs::create_directory(folder / event); }

  TemporaryFolder folder;
  Tuning tuning;
};

TEST_F(Session, AFaultCostsOnlyItsConfig) {
  run([&](std::string_view stage, std::int64_t, const Config &) {
    if (stage == "compile" && firstTime("crash"))
      std::raise(SIGSEGV);
    if (stage == "check" && firstTime("fault"))
      throw Error("illegal address");
    if (stage == "check" && firstTime("hang"))
      pause();
  });
  const Journal journal(tuning.journal, tuning.identity);
  EXPECT_THAT(journal.failures(), testing::UnorderedElementsAre(testing::Pair(testing::_, "crashed"),
                                                                testing::Pair(testing::_, "illegal address"),
                                                                testing::Pair(testing::_, "hung for 1 s")));
  EXPECT_THAT(saved().at(256).config, testing::HasSubstr("BLOCK_M=24"));
  EXPECT_THAT(saved().at(512).config, testing::HasSubstr("BLOCK_M=24"));
}

TEST_F(Session, ACompileThatHangsOrFailsCostsOnlyItsConfig) {
  tuning.tokens = {256};
  run([&](std::string_view stage, std::int64_t, const Config &config) {
    if (stage == "compile" && firstTime("hang"))
      for (std::ofstream(folder / "hung") << describe(config);;)
        pause();
    if (stage == "compile" && config.front()("BLOCK_M") == 24)
      throw Rejected("the assembler failed");
  });
  const Journal journal(tuning.journal, tuning.identity);
  EXPECT_EQ(journal.failures().at(readFile(folder / "hung")), "hung for 1 s");
  EXPECT_THAT(journal.failures(), testing::Contains(testing::Pair(testing::_, "the assembler failed")));
  EXPECT_EQ(saved().size(), 1);
}

TEST_F(Session, ASecondRunOnAJournalIsRefusedAndLeavesTheFirstAlone) {
  tuning.tokens = {256};
  run([&](std::string_view stage, std::int64_t, const Config &) {
    if (stage != "check" || !firstTime("second"))
      return;
    try {
      tune(tuning);
    } catch (const ArgumentError &error) {
      std::ofstream(folder / "refusal") << error.what();
    }
  });
  EXPECT_THAT(readFile(folder / "refusal"), testing::HasSubstr("another jit-tune is running"));
  EXPECT_EQ(saved().size(), 1);
}

TEST_F(Session, AFastWrongConfigCannotWin) {
  for (const std::string_view caughtAt : {"check", "agree"}) {
    tuning.journal = folder / caughtAt;
    tuning.tokens = {256};
    run([&](std::string_view stage, std::int64_t, const Config &config) {
      if (stage == caughtAt && config.front()("BLOCK_M") == 24)
        throw Rejected("wrong");
    });
    EXPECT_THAT(saved().at(256).config, testing::Not(testing::HasSubstr("BLOCK_M=24"))) << caughtAt;
  }
}

TEST_F(Session, AFastWrongConfigCannotReplaceAnIncumbentThatFails) {
  tuning.tokens = {256};
  const Config incumbent = defaultConfig({tuning.layer, tuning.gpu, 256});
  run([&](std::string_view stage, std::int64_t, const Config &config) {
    if ((stage == "check" && config == incumbent) || (stage == "agree" && config.front()("BLOCK_M") == 24))
      throw Rejected("wrong");
  });
  EXPECT_EQ(saved().at(256).defaultMicroseconds, 0);
  EXPECT_THAT(saved().at(256).config, testing::Not(testing::HasSubstr("BLOCK_M=24")));
}

TEST_F(Session, AKilledRunResumesAndMeasuresNothingTwice) {
  int checks = 0;
  auto hook = [&](std::string_view stage, std::int64_t tokens, const Config &config) {
    if (stage != "check")
      return;
    if (tokens == 256 && ++checks == 20 && firstTime("kill")) {
      std::ofstream(tuning.journal, std::ios::app) << "\n{\"tokens\": 2";
      std::raise(SIGKILL);
    }
    std::ofstream(folder / "checked", std::ios::app) << tokens << describe(config) << "\n";
  };
  EXPECT_THAT([&] { run(hook); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("the same command resumes")));
  EXPECT_EQ(saved().size(), 1);
  run(hook);
  EXPECT_EQ(saved().size(), 2);
  std::ifstream lines(folder / "checked");
  std::set<std::string> seen;
  for (std::string line; std::getline(lines, line);)
    EXPECT_TRUE(seen.insert(line).second) << line;
  EXPECT_GT(seen.size(), 40);
}

TEST_F(Session, DevicesShareTheTokenCountsWithinTheBudget) {
  tuning.devices = 2;
  tuning.tokens = {128, 256, 512, 1024};
  tuning.budgetSeconds = 3;
  tuning.hangSeconds = 30;
  run([&](std::string_view stage, std::int64_t, const Config &) {
    firstTime("worker-" + std::to_string(getpid()));
    if (stage != "check")
      return;
    std::ofstream(folder / "checks", std::ios::app) << '.';
    usleep(100'000);
  });
  // Counted, since a busy machine stretches the wall clock. A device starts at most 31 checks within the
  // budget. After it, each token count may measure four configs, and five sums of their gains.
  EXPECT_LE(fs::file_size(folder / "checks"), 2 * 31 + 4 * (4 + 5));
  EXPECT_EQ(saved().size(), 4);
  EXPECT_EQ(std::ranges::count_if(fs::directory_iterator(folder),
                                  [](const auto &entry) { return entry.is_directory(); }),
            2);
}

TEST_F(Session, SeedsLeaveTimeForStepsAndSumsOutlastTheDeadline) {
  const std::vector<Config> configs = guessConfigs({tuning.layer, tuning.gpu, 256});
  ASSERT_GE(configs.size(), 20);
  FakeDevice device(tuning.layer, [](std::string_view stage, std::int64_t, const Config &) {
    usleep(stage == "check" ? 250'000 : 0);
  });
  device.setTokens(256);
  Journal journal(tuning.journal, tuning.identity);
  DeviceTimer timer(device, journal, 256,
                    {.lockFile = folder / "lock", .deadline = Clock::now() + std::chrono::seconds(4)});
  auto timed = [&](Batch batch) {
    const std::vector<double> times = timer.measure(std::span(configs).first(20), batch);
    return std::ranges::count_if(times, [](double time) { return time != kFailed; });
  };
  EXPECT_LE(timed(Batch::Seeds), 6);
  EXPECT_LE(timed(Batch::Steps), 17);
  EXPECT_EQ(timed(Batch::Sums), 20);
}

TEST_F(Session, RefusesTheJournalOfAnotherRun) {
  const Journal other(tuning.journal, "other");
  EXPECT_THROW(run({}), ArgumentError);
}

} // namespace
} // namespace moejit::tests
