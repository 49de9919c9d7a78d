#pragma once

#include "moejit/tensor.h"

#include <string>
#include <vector>

namespace moejit::compiler {

/// What a launch has to know of a kernel.
///
/// Its parameters are, in order: each tensor map; then for each argument its scalar value, or its address,
/// each run-time extent as an i32, and each stride but the last as a u32 of bytes.
struct Signature {
  static constexpr std::int64_t kRunTimeExtent = -1;

  struct Argument {
    std::string name;
    DType dtype = DType::I32;
    std::vector<std::int64_t> shape;      ///< Empty for a scalar.
    std::vector<std::string> extentNames; ///< Of the run-time extents, by axis.
    std::int64_t alignment = 1;           ///< Bytes that must divide the address and the strides.
    bool written = false;
  };

  /// How TMA is to copy boxes of an argument.
  struct TensorMap {
    int argument = 0;
    std::vector<std::int64_t> box; ///< By axis.
    std::int64_t swizzleBytes = 0;

    bool operator==(const TensorMap &) const = default;
  };

  std::string name;
  std::vector<Argument> arguments;
  std::vector<TensorMap> tensorMaps;
  int threads = 0;
  int sharedBytes = 0;
  int blocksPerSm = 1;
  int cluster = 1;
  /// Whether the kernel waits for the previous launch by itself, and so may start before that ends.
  bool startsEarly = false;
};

} // namespace moejit::compiler
