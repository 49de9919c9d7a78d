#pragma once

#include "moejit/moe.h"
#include "python/bindings/torch.h"

namespace moejit::python {

/// The arguments of `moejit.fused_experts`, read in the order in which _experts.py passes them.
class Call {
public:
  /// `values` is a tuple, and must outlive this.
  explicit Call(pybind11::handle values);

  MoeArguments arguments;
  pybind11::object out;
  std::optional<Tensor> workspace;

private:
  pybind11::handle next() { return PyTuple_GetItem(values.ptr(), position++); }
  std::optional<Tensor> nextTensor(std::string_view name, ByteFormat allowed = ByteFormat::None) {
    return toOptionalTensor(next(), name, allowed);
  }
  bool nextFlag(std::string_view name);
  std::optional<double> nextNumber(std::string_view name);
  std::optional<Tensor> nextConverted(std::string_view name, ByteFormat allowed = ByteFormat::None);
  void readFormat(pybind11::handle w1, pybind11::handle w2);

  pybind11::handle values;
  Py_ssize_t position = 0;
  std::vector<pybind11::object> copies;
};

} // namespace moejit::python
