// Dependent launch by the PTX ISA: what earlier launches did is visible to a grid that starts early only
// after its own `griddepcontrol.wait`.
//
// A launch can also hand over what it has waited for, though not its own accesses. One of its blocks runs
// `fence.sc` after the wait and before it lets the next launch start. That synchronises with any `fence.sc`
// of the next launch.

#pragma once

#include "runtime/jit/arguments.h"
#include "tests/simulator/ordering.h"

namespace moejit::simulator {

/// While it lives, this thread's launches count as queued on one stream, with no wait of the host between
/// them.
class Chain {
public:
  Chain();
  Chain(const Chain &) = delete;
  Chain &operator=(const Chain &) = delete;
  ~Chain();

  /// Null outside any chain.
  static Chain *current();

  /// Counts a tensor as written by a launch that may still run, and may read any memory.
  void addWritten(const std::string &name, const Tensor &tensor);

  void start(const compiler::Signature &signature);
  /// What `griddepcontrol.wait`, `fence.sc` at the GPU's scope, and `griddepcontrol.launch_dependents` do.
  void await(Thread &thread);
  void fence(Thread &thread, Word block);
  void allowNextLaunch(const Thread &thread, Word block);
  /// Fails if an access to global memory must follow a wait, and follows none.
  void check(Word address, Word bytes, const Access &access) const;
  void finish(const compiler::Signature &signature, runtime::Arguments arguments);

private:
  /// Memory that a launch which may still run reads or writes.
  struct InUse {
    std::string name;
    Word start, end;
    bool isWritten, isHandedOver = false;
  };

  void add(const std::string &name, const Tensor &tensor, bool isWritten);

  std::vector<InUse> inUse;
  bool hasWaited = false;         ///< Whether any thread of the running launch has.
  std::map<Word, bool> handsOver; ///< By block of the running launch.
};

} // namespace moejit::simulator
