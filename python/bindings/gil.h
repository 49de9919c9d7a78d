#pragma once

#include <functional>
#include <string>

namespace moejit::python {

/// Runs a call of the library while other Python threads go on, and then logs its warnings. Signal handlers
/// run at the call's checkpoints, and what they raise ends it.
void withoutGil(const std::function<void()> &call);

/// Keeps a warning until a call returns to Python. The thread that warns must not take the GIL: its owner may
/// be forking, and so waiting for that thread.
void queueWarning(const std::string &message);

} // namespace moejit::python
