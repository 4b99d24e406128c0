#pragma once

#include <set>

#include "tensord/client/python/native/convert.h"
#include "tensord/engine/exec/invocation.h"

namespace tensord::python {

// A program that runs in this process. _engine.pyi describes the arguments. Its methods need the
// GIL, and several threads may run it at once.
class LocalProgram {
 public:
  LocalProgram(const nb::bytes& message, std::set<std::string> as_floats,
               std::set<std::string> on_host, bool by_image);
  LocalProgram(const LocalProgram&) = delete;
  LocalProgram& operator=(const LocalProgram&) = delete;

  nb::tuple Run(const nb::dict& inputs, nb::handle options, int device, uintptr_t stream,
                nb::handle allocate, bool may_leave_queued, nb::handle meanwhile) const;

 private:
  // `numbers` gets the operands that the scope points to.
  absl::StatusOr<engine::Scope> ScopeOf(const nb::dict& inputs, int device,
                                        std::list<v1::Operand>& numbers) const;

  v1::Program message_;
  engine::Invocation invocation_;  // Without the inputs.
  const std::set<std::string> as_floats_;
  const std::set<std::string> on_host_;
  const bool by_image_;
  bool has_option_inputs_ = false;
};

}  // namespace tensord::python
