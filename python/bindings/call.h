#pragma once

#include "moejit/moe.h"
#include "python/bindings/torch.h"

#include <functional>
#include <map>

namespace moejit::python {

/// A call of `moejit.fused_experts`, as the C++ API takes it.
struct Call {
  MoeArguments arguments;
  std::optional<Tensor> workspace;
  std::int64_t globalExperts = -1;
  /// The tensors that `arguments` views and the caller does not hold.
  pybind11::object out;
  std::vector<pybind11::object> copies;
};

/// Reads the arguments of calls from tuples. It knows them by name, and Python's signature gives their order.
class CallReader {
public:
  using ReadArgument = std::function<void(Call &, pybind11::handle value, std::string_view name)>;

  /// `places` has each argument's index in a tuple. Throws Error unless it names exactly those that are read.
  explicit CallReader(const std::map<std::string, size_t> &places);

  /// `values` must outlive the result. Throws ArgumentError.
  Call read(const pybind11::tuple &values) const;
  pybind11::handle hiddenStatesIn(const pybind11::tuple &values) const { return values[hiddenStatesPlace]; }

private:
  struct Argument {
    size_t place = 0;
    std::string_view name;
    ReadArgument read;
  };

  void checkWeightTypes(const MoeArguments &call, const pybind11::tuple &values) const;

  std::vector<Argument> arguments; ///< By place, so that the first bad one is reported.
  size_t hiddenStatesPlace, w1Place, w2Place;
};

} // namespace moejit::python
