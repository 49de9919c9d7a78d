#include "runtime/jit/gpu_runner.h"

#include "runtime/cuda/gpu.h"
#include "runtime/support/exit_guard.h"

namespace moejit::runtime {
namespace {

using compiler::Signature;

class GpuRunner final : public Runner {
public:
  GpuRunner(const Binary &binary, int device)
      : declared(binary.signature), resident(cardOf(device).gpu.multiprocessors * declared.blocksPerSm) {
    const DeviceScope scope(device);
    const RelaxedCapture relaxed;
    const std::string action = "load " + binary.title;
    module = make(driver().cuModuleUnload, action,
                  [&](CUmodule *made) { return driver().cuModuleLoadData(made, binary.cubin.data()); });
    check(driver().cuModuleGetFunction(&function, module.get(), declared.name.c_str()), action);
    check(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                      declared.sharedBytes),
          action);
    if (declared.cluster > 1) {
      const CUlaunchConfig config = launchConfig(declared, declared.cluster, nullptr);
      check(driver().cuOccupancyMaxActiveClusters(&resident, function, &config), action);
    }
  }

  const Signature &signature() const override { return declared; }
  int residentPrograms() const override { return resident; }

  void run(Arguments arguments, int programs, Stream stream) const override {
    GpuLaunch own = launch();
    own.set(arguments, programs);
    own.start(stream);
  }

  GpuLaunch launch() const { return {function, declared}; }

private:
  Signature declared;
  int resident;
  Owned<CUmod_st> module{nullptr, nullptr};
  CUfunction function = nullptr;
};

} // namespace

std::unique_ptr<Runner> loadOnGpu(const Binary &binary, int device) {
  const ExitGuard exitGuard; // If it is too late, the driver says so.
  return std::make_unique<GpuRunner>(binary, device);
}

GpuLaunch launchOf(const Runner &runner) { return static_cast<const GpuRunner &>(runner).launch(); }

} // namespace moejit::runtime
