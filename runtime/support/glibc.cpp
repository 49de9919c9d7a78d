// LLVM's archives call arc4random, which glibc has only since 2.36. With this, the library loads on 2.34.

#include <cstdint>
#include <random>

extern "C" std::uint32_t arc4random() noexcept { return std::random_device()(); }
