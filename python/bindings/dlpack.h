#pragma once

#include "moejit/tensor.h"

#include <dlpack/dlpack.h>
#include <optional>
#include <pybind11/pybind11.h>

namespace moejit::python {

/// DLPack's table of C functions, through which torch 2.10 and later show a tensor ten times as fast as
/// through its Python methods.
class Exchange {
public:
  explicit Exchange(pybind11::handle tensorType);

  /// None without such a table, and for a tensor that moejit does not take.
  std::optional<Tensor> view(pybind11::handle tensor) const;

private:
  const DLPackExchangeAPI *table = nullptr;
};

} // namespace moejit::python
