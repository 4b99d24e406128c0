#include "tensord/client/program.h"

#include "tensord/proto/convert.h"

namespace tensord {

v1::Operand Named(std::string name) { return Stored(std::move(name)); }

v1::Operand Number(double value) {
  v1::Operand operand;
  operand.set_number(value);
  return operand;
}

v1::Operand Integer(int64_t value) {
  v1::Operand operand;
  operand.set_integer(value);
  return operand;
}

v1::Output Intermediate(std::string name) {
  v1::Output output;
  output.set_name(std::move(name));
  return output;
}

v1::Output ToStore(std::string name) {
  v1::Output output = Intermediate(std::move(name));
  output.set_store(true);
  return output;
}

v1::Output ToFetch(std::string name) {
  v1::Output output = Intermediate(std::move(name));
  output.set_fetch(true);
  return output;
}

v1::Op& AddStep(v1::Program& program, const std::vector<v1::Output>& outputs) {
  v1::Step& step = *program.add_steps();
  step.mutable_outputs()->Add(outputs.begin(), outputs.end());
  return *step.mutable_op();
}

absl::StatusOr<HostTensor> Fetched(const v1::RunResponse& response, const std::string& name) {
  for (int i = response.fetched_size() - 1; i >= 0; --i) {
    if (response.fetched(i).name() == name) return FromProto(response.fetched(i).tensor());
  }
  return absl::NotFoundError(absl::StrCat("no output was fetched under the name ", Quoted(name)));
}

}  // namespace tensord
