// The simulator's layouts for Blackwell, against matrix products that Triton compiled. They are not part of
// this project, and the tests skip without them.

#include "compiler/floats.h"
#include "runtime/support/files.h"
#include "runtime/support/json.h"
#include "tests/simulator/harness.h"

#include <random>
#include <regex>

namespace moejit::tests {
namespace {

using runtime::Json;
namespace fs = std::filesystem;

const fs::path kFolder = MOEJIT_TRITON_PROGRAMS_DIR;

/// Small numbers, so that every sum is exact in any order.
struct Matrix {
  Matrix(std::string_view type, int rows, int columns, std::mt19937 &random) : columns(columns) {
    for (int i = 0; i < rows * columns; ++i)
      append(type, random() % 16);
  }

  void append(std::string_view type, std::uint32_t draw) {
    constexpr std::array kE2m1{0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};
    const float integer = static_cast<float>(draw) - 8;
    if (type == "u8") {
      if (values.size() % 2 == 0)
        bytes.push_back(0);
      bytes.back() |= draw << 4 * (values.size() % 2);
      values.push_back(draw < 8 ? kE2m1.at(draw) : -kE2m1.at(draw - 8));
    } else if (type == "ue8m0") {
      bytes.push_back(126 + (draw % 3));
      values.push_back(static_cast<float>(1 << draw % 3) / 2);
    } else if (type == "i8") {
      bytes.push_back(draw - 8);
      values.push_back(integer);
    } else {
      const DType dtype = type == "bf16" ? DType::BF16 : type == "fp16" ? DType::F16 : DType::E4M3;
      values.push_back(type == "ue4m3" ? kE2m1.at(1 + (draw % 4)) : integer);
      for (int byte = 0; byte < sizeOf(dtype); ++byte)
        bytes.push_back(compiler::encodeFloat(dtype, values.back()) >> 8 * byte);
    }
  }

  /// Stores each element at the index that `place` gives for its row and column.
  void rearrange(const std::function<size_t(size_t, size_t)> &place) {
    const std::vector<std::uint8_t> rowMajor = bytes;
    const size_t size = bytes.size() / values.size();
    for (size_t i = 0; i < values.size(); ++i)
      std::copy_n(&rowMajor[i * size], size, &bytes[place(i / columns, i % columns) * size]);
  }

  void scaleBy(const Matrix &scales) {
    for (size_t i = 0; i < values.size(); ++i)
      values[i] *= scales.values[i / (columns / scales.columns)];
  }

  size_t columns;
  std::vector<float> values;
  std::vector<std::uint8_t> bytes;
};

/// Whether the program gives a @ b.T exactly, once `from` in its text is replaced.
bool isExact(const std::string &name, const std::string &from = "^$", const std::string &to = "") {
  const Json program = Json::parse(runtime::readFile(kFolder / (name + ".json"))), &sizes = program["consts"];
  const int rows = sizes["M"], columns = sizes["N"], depth = sizes["K"], group = sizes.value("V", 0);
  std::mt19937 random(rows + columns + depth);
  Matrix a(program["ptrs"]["A"].get<std::string>(), rows, depth, random),
      b(program["ptrs"]["B"].get<std::string>(), columns, depth, random);
  if (sizes.value("BT", false))
    b.rearrange([&](size_t row, size_t column) { return (column * columns) + row; });
  std::vector<std::vector<std::uint8_t>> buffers{a.bytes, b.bytes,
                                                 std::vector<std::uint8_t>(4L * rows * columns)};
  for (Matrix *operand : group > 0 ? std::vector{&a, &b} : std::vector<Matrix *>()) {
    Matrix scales(group == 32 ? "ue8m0" : "ue4m3", operand == &a ? rows : columns, depth / group, random);
    operand->scaleBy(scales);
    if (sizes["PACKED"]) // In atoms of 128 rows by 4 groups.
      scales.rearrange([&](size_t row, size_t column) {
        return ((row / 128 * scales.columns / 4 + column / 4) * 512) + (row % 32 * 16) + (row / 32 % 4 * 4) +
               (column % 4);
      });
    buffers.push_back(scales.bytes);
  }
  buffers.resize(buffers.size() + 2, {0}); // Triton adds two pointers that it does not use.

  compiler::Signature signature{.name = name,
                                .arguments = {},
                                .tensorMaps = {},
                                .threads = 32 * program["warps"].get<int>(),
                                .sharedBytes = program["shared"]};
  std::vector<KernelArgument> arguments;
  for (std::vector<std::uint8_t> &buffer : buffers) {
    signature.arguments.push_back(
        {"buffer", DType::I8, {std::ssize(buffer)}, {""}, 1, &buffer == &buffers[2]});
    arguments.emplace_back(Tensor(buffer.data(), DType::I8, {std::ssize(buffer)}, kCpu));
  }
  const std::string ptx =
      std::regex_replace(runtime::readFile(kFolder / (name + ".ptx")), std::regex(from), to);
  simulator::load(ptx, signature, simulator::TensorFences::Implied)->run(arguments, 1, nullptr);

  for (size_t i = 0; i < buffers[2].size() / 4; ++i) {
    std::int32_t bits = 0;
    std::memcpy(&bits, &buffers[2][4 * i], 4);
    const auto row = a.values.begin() + static_cast<std::ptrdiff_t>(i / columns * depth);
    const double expected = std::inner_product(row, row + depth, &b.values[i % columns * depth], 0.0);
    if ((program["ptrs"]["C"] == "i32" ? static_cast<float>(bits) : std::bit_cast<float>(bits)) != expected)
      return false;
  }
  return true;
}

class TritonPrograms : public testing::Test {
protected:
  void SetUp() override {
    if (!fs::is_directory(kFolder))
      GTEST_SKIP() << "needs Triton's programs in " << kFolder;
  }
};

TEST_F(TritonPrograms, GiveExactProducts) {
  int count = 0;
  for (const fs::path &file : fs::directory_iterator(kFolder))
    // Pairs of blocks are not modelled.
    if (const std::string name = file.stem(); file.extension() == ".ptx" && !name.starts_with("g_pair")) {
      EXPECT_NO_THROW(EXPECT_TRUE(isExact(name)) << name) << name;
      ++count;
    }
  EXPECT_GE(count, 33);
}

TEST_F(TritonPrograms, GoWrongUnderAnotherRule) {
  struct Change {
    std::string program, from, to;
  };
  const std::vector<Change> changes{
      {"g_ld256.100", "16x256b\\.x4", "16x128b.x8"},
      {"g_ld128.100", "16x128b\\.x8", "16x64b.x16"},
      {"g_atmem128.100", R"(st\.sync\.aligned\.16x128b\.x8)", "st.sync.aligned.16x256b.x4"},
      {"nvfp4.120", R"((%r\d+), \{ 0, 0 \}, (%r\d+), \{ 0, 0 \};)", "$2, { 0, 0 }, $1, { 0, 0 };"},
  };
  for (const auto &[program, from, to] : changes)
    EXPECT_FALSE(isExact(program, from, to)) << program;
}

} // namespace
} // namespace moejit::tests
