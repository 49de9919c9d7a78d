#include "python/bindings/torch.h"

#include "python/bindings/dlpack.h"
#include "runtime/support/messages.h"

#include <pybind11/gil_safe_call_once.h>

namespace py = pybind11;

namespace moejit::python {
namespace {

py::str interned(const char *text) {
  return py::reinterpret_steal<py::str>(PyUnicode_InternFromString(text));
}

/// Looked up once, since a call reads a dozen tensors and has microseconds for it.
struct Torch {
  py::module_ module = py::module_::import("torch");
  py::object tensor = module.attr("Tensor");
  Exchange exchange{tensor};
  /// In the order of `DType`.
  std::array<py::object, 9> dtypes{
      module.attr("bool"),    module.attr("int8"),          module.attr("int32"),
      module.attr("int64"),   module.attr("float16"),       module.attr("bfloat16"),
      module.attr("float32"), module.attr("float8_e4m3fn"), module.attr("uint8")};
  // Older releases of torch lack these two.
  py::object e8m0 = py::getattr(module, "float8_e8m0fnu", py::none()),
             e2m1Pairs = py::getattr(module, "float4_e2m1fn_x2", py::none());
  py::str dataPtr = interned("data_ptr"), dtype = interned("dtype"), shape = interned("shape"),
          stride = interned("stride"), getDevice = interned("get_device"), isCuda = interned("is_cuda"),
          isCpu = interned("is_cpu");
  py::object emptyLike = module.attr("empty_like");
  // The public wrappers of these take microseconds. A build without CUDA lacks them.
  py::object rawStream = internal("_cuda_getCurrentRawStream"), currentDevice = internal("_cuda_getDevice"),
             allocate = internal("_cuda_cudaCachingAllocator_raw_alloc"),
             free = internal("_cuda_cudaCachingAllocator_raw_delete");

  py::object internal(const char *name) const { return py::getattr(module.attr("_C"), name, py::none()); }
};

const Torch &torch() {
  PYBIND11_CONSTINIT static py::gil_safe_call_once_and_store<Torch> storage;
  return storage.call_once_and_store_result([] { return Torch(); }).get_stored();
}

py::object call(py::handle object, py::handle method) {
  PyObject *result = PyObject_CallMethodNoArgs(object.ptr(), method.ptr());
  if (!result)
    throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

std::string text(py::handle object) { return py::str(object); }

} // namespace

bool isTensor(py::handle object) {
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject *>(torch().tensor.ptr())) != 0;
}

std::optional<DType> toDType(py::handle object) {
  const auto &dtypes = torch().dtypes;
  for (size_t i = 0; i < dtypes.size(); ++i)
    if (dtypes[i].is(object))
      return static_cast<DType>(i);
  return std::nullopt;
}

py::object toTorch(DType dtype) { return torch().dtypes.at(static_cast<size_t>(dtype)); }

ByteFormat byteFormatOf(py::handle object) {
  const py::object dtype = object.attr(torch().dtype);
  return dtype.is(torch().e8m0)        ? ByteFormat::E8M0
         : dtype.is(torch().e2m1Pairs) ? ByteFormat::E2M1Pairs
                                       : ByteFormat::None;
}

Tensor toTensor(py::handle object, std::string_view name, ByteFormat allowed) {
  const Torch &names = torch();
  if (!isTensor(object))
    runtime::refuse("{} must be a torch.Tensor, but is a {}", name, Py_TYPE(object.ptr())->tp_name);
  if (const std::optional<Tensor> view = names.exchange.view(object))
    return *view;

  Tensor tensor;
  const bool asBytes = allowed != ByteFormat::None && byteFormatOf(object) == allowed;
  const std::optional<DType> dtype = asBytes ? DType::U8 : toDType(object.attr(names.dtype));
  if (!dtype)
    runtime::refuse("{} has the dtype {}, which moejit does not take", name, text(object.attr(names.dtype)));
  tensor.dtype = *dtype;
  if (object.attr(names.isCuda).cast<bool>())
    tensor.device = call(object, names.getDevice).cast<int>();
  else if (!object.attr(names.isCpu).cast<bool>())
    runtime::refuse("{} must be on a CUDA device or the CPU, but is on {}", name,
                    text(object.attr("device")));
  const py::tuple shape = object.attr(names.shape), strides = call(object, names.stride);
  if (shape.size() > Tensor::kMaxRank)
    runtime::refuse("{} may have {} axes, but has {}", name, Tensor::kMaxRank, shape.size());
  tensor.rank = static_cast<int>(shape.size());
  for (int axis = 0; axis < tensor.rank; ++axis) {
    tensor.shape[axis] = shape[axis].cast<std::int64_t>();
    tensor.strides[axis] = strides[axis].cast<std::int64_t>();
  }
  tensor.data = PyLong_AsVoidPtr(call(object, names.dataPtr).ptr());
  return tensor;
}

py::object resultFor(py::handle input, DType dtype) {
  return sizeOf(dtype) == 1 ? torch().emptyLike(input, py::arg("dtype") = torch().module.attr("bfloat16"))
                            : torch().emptyLike(input);
}

Stream currentStream(int device) {
  return device == kCpu ? nullptr : PyLong_AsVoidPtr(torch().rawStream(device).ptr());
}

Workspace::Workspace(py::handle like, int device, Stream stream, std::size_t bytes) {
  if (device != kCpu && torch().currentDevice().cast<int>() == device) {
    free = torch().free;
    address = torch().allocate(bytes, reinterpret_cast<std::uintptr_t>(stream));
  } else {
    tensor = like.attr("new_empty")(bytes, py::arg("dtype") = torch().module.attr("uint8"));
    address = call(tensor, torch().dataPtr);
  }
}

Workspace::~Workspace() {
  if (free)
    Py_XDECREF(PyObject_CallOneArg(free.ptr(), address.ptr()));
}

} // namespace moejit::python
