#include "python/bindings/gil.h"

#include "moejit/interrupt.h"
#include "runtime/support/fork_guard.h"

#include <atomic>
#include <cxxabi.h>
#include <deque>
#include <mutex>
#include <optional>
#include <unistd.h>

namespace py = pybind11;

namespace moejit::python {
namespace {

struct Message {
  std::string text;
  bool isWarning;
};

std::mutex messagesMutex;
auto &messages = *new std::deque<Message>; // Daemon threads may warn after static objects are gone.
std::atomic<bool> hasMessages;

void queue(Message message) {
  const std::scoped_lock lock(messagesMutex);
  messages.push_back(std::move(message));
  hasMessages = true;
}

std::optional<Message> takeMessage() {
  const std::scoped_lock lock(messagesMutex);
  if (messages.empty())
    return std::nullopt;
  Message message = std::move(messages.front());
  messages.pop_front();
  hasMessages = !messages.empty();
  return message;
}

void passOnMessages() {
  while (const auto message = hasMessages ? takeMessage() : std::nullopt) {
    // A path in the message may be any bytes.
    const py::object text = py::bytes(message->text).attr("decode")("utf-8", "replace");
    if (message->isWarning)
      py::module_::import("logging").attr("getLogger")("moejit").attr("warning")("%s", text);
    else
      py::print(text);
  }
}

/// While Python shuts down, it ends a daemon thread that asks for the GIL by unwinding its stack, which would
/// release Python's objects without the GIL. The thread sleeps instead, as Python 3.14 has it do.
template <typename TakeGil>
auto sleepIfShuttingDown(TakeGil takeGil) {
  try {
    return takeGil();
  } catch (const abi::__forced_unwind &) {
    while (true)
      pause();
  }
}

void retakeGil(PyThreadState *thread) {
  sleepIfShuttingDown([&] { PyEval_RestoreThread(thread); });
}

void runSignalHandlers(PyThreadState *thread) {
  retakeGil(thread);
  const std::exception_ptr raised =
      PyErr_CheckSignals() != 0 ? std::make_exception_ptr(py::error_already_set()) : nullptr;
  PyEval_SaveThread();
  if (raised)
    std::rethrow_exception(raised);
}

} // namespace

void withoutGil(const std::function<void()> &call) {
  std::exception_ptr failure;
  PyThreadState *thread = PyEval_SaveThread();
  try {
    const InterruptScope interruptible([thread] { runSignalHandlers(thread); });
    const runtime::ForkGuard forkGuard;
    call();
  } catch (...) {
    failure = std::current_exception();
  }
  retakeGil(thread);
  passOnMessages();
  if (failure)
    std::rethrow_exception(failure);
}

py::object callPython(py::handle function, const py::tuple &arguments) {
  PyObject *result =
      sleepIfShuttingDown([&] { return PyObject_CallObject(function.ptr(), arguments.ptr()); });
  if (!result)
    throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

void queueWarning(const std::string &message) { queue({message, true}); }

void queuePrint(const std::string &line) { queue({line, false}); }

} // namespace moejit::python
