// From the engine's values to Python's.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include "tensord/core/tensor.h"

namespace tensord::python {

namespace nb = nanobind;

// Raises the tensord.Error of a failed status. It needs the GIL.
inline void RaiseIfError(const absl::Status& status) {
  if (status.ok()) return;
  const nb::object error =
      nb::module_::import_("tensord._errors")
          .attr("error_of")(absl::StatusCodeToString(status.code()), std::string(status.message()));
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

template <typename T>
T ValueOrRaise(absl::StatusOr<T> result) {
  RaiseIfError(result.status());
  return *std::move(result);
}

inline nb::tuple ToTuple(const Shape& shape) {
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(std::ssize(shape)));
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    PyTuple_SetItem(tuple.ptr(), axis, PyLong_FromLongLong(shape[axis]));
  }
  return tuple;
}

}  // namespace tensord::python
