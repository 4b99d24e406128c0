// tensord._engine, the compiled part of tensord.local. _engine.pyi documents it.
#include <nanobind/stl/set.h>
#include <nanobind/stl/vector.h>

#include <tbb/global_control.h>

#include "tensord/client/python/native/lent_tensor.h"
#include "tensord/client/python/native/local_program.h"
#include "tensord/core/host.h"
#include "tensord/engine/device/caller_lanes.h"
#include "tensord/engine/ops/arguments.h"

namespace tensord::python {
namespace {

DType TypeOf(int number) {
  return ValueOrRaise(engine::ReadAnyType(static_cast<v1::DType>(number), std::nullopt));
}

struct GpuMemory {
  int device;
  std::shared_ptr<void> data;
};

void SetThreads(int count) {
  static tbb::global_control* limit = nullptr;
  delete std::exchange(
      limit, new tbb::global_control(tbb::global_control::max_allowed_parallelism, count));
}

void DefineTensors(nb::module_& module) {
  nb::class_<LentTensor>(module, "LentTensor")
      .def(
          "__init__",
          [](LentTensor* self, LentTensor::Array array) {
            new (self) LentTensor(ValueOrRaise(LentTensor::Of(std::move(array))));
          },
          nb::arg("array").noconvert())
      .def("viewed_as",
           [](const LentTensor& self, int dtype, const std::vector<int64_t>& shape) {
             return ValueOrRaise(self.As(TypeOf(dtype), Shape(shape.begin(), shape.end())));
           })
      .def_prop_ro("device", &LentTensor::device)
      .def_prop_ro("dtype", [](const LentTensor& self) { return DTypeName(self.spec().dtype()); })
      .def_prop_ro("shape", [](const LentTensor& self) { return ToTuple(self.spec().shape()); });

  nb::class_<GpuMemory>(module, "GpuMemory")
      .def("__init__",
           [](GpuMemory* self, int device, int64_t bytes) {
             new (self) GpuMemory{device, ValueOrRaise(engine::AllocateOnGpu(device, bytes))};
           })
      .def_ro("device", &GpuMemory::device)
      .def_prop_ro(
          "address",
          [](const GpuMemory& self) { return reinterpret_cast<uintptr_t>(self.data.get()); })
      .def("capsule", [](nb::pointer_and_handle<GpuMemory> self, int dtype, int64_t first,
                         const std::vector<size_t>& shape, const std::vector<int64_t>& strides) {
        char* const data =
            static_cast<char*>(self.p->data.get()) + first * BlockBytes(TypeOf(dtype));
        return nb::ndarray<>(data, shape.size(), shape.data(), self.h, strides.data(),
                             ToDlpack(TypeOf(dtype)), nb::device::cuda::value, self.p->device);
      });

  module.def("bytes_of",
             [](int dtype, int64_t elements) { return BytesOf(TypeOf(dtype), elements); });
}

}  // namespace

NB_MODULE(_engine, module) {  // NOLINT(performance-unnecessary-value-param)
  // Programs are cached until the interpreter exits.
  nb::set_leak_warnings(false);
  SetThreads(HostCores());
  DefineTensors(module);
  nb::class_<LocalProgram>(module, "Program")
      .def(nb::init<const nb::bytes&, std::set<std::string>, std::set<std::string>, bool>())
      .def("run", &LocalProgram::Run, nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg(), nb::arg().none());
  module.def("set_threads", SetThreads);
}

}  // namespace tensord::python
