#include "python/bindings/search.h"

#include "python/bindings/gil.h"
#include "runtime/search/beam_search.h"
#include "runtime/search/grid.h"

#include <pybind11/stl.h>

namespace py = pybind11;

namespace moejit::python {
namespace {

using runtime::GridPoint;

class PythonTimer final : public runtime::SearchTimer<GridPoint> {
public:
  struct Functions {
    py::handle measure, retime, isOutOfTime;
  };

  explicit PythonTimer(Functions functions) : functions(functions) {}

  std::vector<double> measure(std::span<const GridPoint> points, runtime::Batch /*batch*/) override {
    return callPython(functions.measure, py::make_tuple(std::vector(points.begin(), points.end())))
        .cast<std::vector<double>>();
  }
  bool isOutOfTime() const override { return callPython(functions.isOutOfTime, py::tuple()).cast<bool>(); }
  double retime(const GridPoint &point) override {
    return callPython(functions.retime, py::make_tuple(point)).cast<double>();
  }
  bool comparesResults() const override { return false; }
  bool agree(const GridPoint & /*point*/, const GridPoint & /*other*/) override { return true; }

private:
  Functions functions;
};

/// The winner, its time and the incumbent's; or None if all failed.
py::object searchGrid(std::vector<size_t> choiceCounts, std::vector<GridPoint> seeds, py::handle measure,
                      py::handle retime, py::handle isOutOfTime) {
  runtime::Grid grid(std::move(choiceCounts), std::move(seeds));
  PythonTimer timer({measure, retime, isOutOfTime});
  const auto result = runtime::BeamSearch<GridPoint>(grid, timer).run();
  if (!result)
    return py::none();
  return py::make_tuple(result->config, result->time, result->incumbentTime);
}

} // namespace

void bindSearch(py::module_ &module) { module.def("search_grid", &searchGrid); }

} // namespace moejit::python
