#pragma once

#include "runtime/kernels/user_kernel.h"

namespace moejit::runtime {

/// The tensors that a launch writes. It keeps what they hold, and puts that back when it ends. The device's
/// context must be current.
class WrittenTensors {
public:
  /// Memory that holds some of the tensors, from the first element of one to the last of another.
  struct Region {
    std::byte *start, *end;
    bool isRead; ///< Whether a launch depends on what the previous one left there.

    std::int64_t bytes() const { return end - start; }
  };
  /// A copy of each region on the host.
  using Image = std::vector<std::vector<std::byte>>;

  /// `isRead` says for each argument whether the kernel reads it.
  WrittenTensors(const UserKernel::Call &call, const std::vector<bool> &isRead);
  WrittenTensors(const WrittenTensors &) = delete;
  WrittenTensors &operator=(const WrittenTensors &) = delete;
  ~WrittenTensors();

  std::span<const Region> regions() const { return spans; }

  /// Gives the tensors that are read their first contents. The others get NaNs, so that an element which a
  /// launch leaves out is seen.
  void reset() const { write(poisoned); }
  Image read() const;

  /// Names the first element that is too far from the expected one. Empty if none is.
  std::string difference(const Image &actual, const Image &expected, std::optional<double> tolerance) const;

private:
  struct Written {
    std::string name;
    Tensor tensor;
    bool isRead;
  };

  void write(const Image &image) const;
  /// Which region holds a tensor, and at which offset.
  std::pair<size_t, std::int64_t> find(const Tensor &tensor) const;

  int device;
  std::vector<Written> tensors;
  std::vector<Region> spans;
  Image original, poisoned;
};

} // namespace moejit::runtime
