#pragma once

#include <functional>
#include <pybind11/pybind11.h>
#include <string>

namespace moejit::python {

/// Runs a call of the library while other Python threads go on, and then passes on its messages. Signal
/// handlers run at the call's checkpoints, and what they raise ends it.
void withoutGil(const std::function<void()> &call);

/// Calls a Python function that may run for long, so that Python may start to shut down meanwhile.
pybind11::object callPython(pybind11::handle function, const pybind11::tuple &arguments);

/// Keeps a warning until a call returns to Python. The thread that warns must not take the GIL: its owner may
/// be forking, and so waiting for that thread.
void queueWarning(const std::string &message);
/// The same for a line that a template prints, which goes to `sys.stdout`.
void queuePrint(const std::string &line);

} // namespace moejit::python
