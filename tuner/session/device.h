#pragma once

#include "runtime/variants/config.h"
#include "tuner/testbed/testbed.h"

namespace moejit::tuner {

/// A config that is refused or gives a wrong result. The device is unharmed, unlike after any other
/// exception.
class Rejected : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// Starts the reason for a config that does not fit, which is no fault.
inline constexpr std::string_view kUnfit = "does not fit: ";

/// Runs configs of one layer on one device.
class Device {
public:
  Device() = default;
  Device(const Device &) = delete;
  Device &operator=(const Device &) = delete;
  virtual ~Device() = default;

  virtual Load setTokens(std::int64_t tokens) = 0;
  /// Threads may call this together, and while another uses the methods below.
  virtual void compile(const runtime::Config &config) = 0;
  /// Compares some tokens with a reference.
  virtual void check(const runtime::Config &config) = 0;
  virtual double microseconds(const runtime::Config &config, int replays) = 0;
  virtual bool agree(const runtime::Config &config, const runtime::Config &other) = 0;
};

std::unique_ptr<Device> gpuDevice(const runtime::Layer &layer, int device, const Routing &routing,
                                  std::uint64_t seed);

} // namespace moejit::tuner
