#include "tensord/server/models/model_table.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_join.h>

#include "tensord/proto/convert.h"
#include "tensord/server/models/torch_runtime.h"

namespace tensord::server {

absl::Status ModelTable::Open(ModelOptions options) {
  const MutexLock lock(loading_);
  options_ = std::move(options);
  TD_ASSIGN_OR_RETURN(const auto files, FindModelFiles(options_));
  for (const auto& [name, file] : files) {
    const absl::Status status = Load(name, file);
    if (!status.ok() && !file.in_repository) return status;
  }
  return absl::OkStatus();
}

absl::Status ModelTable::Reload(const engine::Interrupt& interrupt) {
  // Refuse instead of waiting: each waiting reload would hold a thread, and nothing limits them.
  if (!loading_.try_lock()) return absl::AbortedError("a reload is under way; try again after it");
  const std::lock_guard<std::mutex> lock(loading_, std::adopt_lock);
  loading_.AssumeHeld();
  TD_ASSIGN_OR_RETURN(const auto files, FindModelFiles(options_));
  std::map<std::string, Entry> before;  // So removed models are destroyed outside the lock.
  {
    const WriterLock changing(mutex_);
    before = entries_;
    std::erase_if(entries_, [&](const auto& entry) { return !files.contains(entry.first); });
  }
  before.clear();
  for (const auto& [name, file] : files) {
    TD_RETURN_IF_ERROR(engine::Check(interrupt));
    Load(name, file).IgnoreError();
  }
  return absl::OkStatus();
}

absl::StatusOr<engine::ModelRuntime*> ModelTable::RuntimeFor(const std::string& path) {
  const bool is_compiled = IsCompiledModel(path);
  std::unique_ptr<engine::ModelRuntime>& runtime = is_compiled ? torch_runtime_ : onnx_runtime_;
  if (runtime == nullptr) {
    TD_ASSIGN_OR_RETURN(runtime, is_compiled ? OpenTorchRuntime(device_, options_)
                                             : OpenOnnxRuntime(device_, options_.runtime));
  }
  return runtime.get();
}

absl::Status ModelTable::Load(const std::string& name, const ModelFile& file) {
  const absl::StatusOr<engine::ModelRuntime*> runtime = RuntimeFor(file.path);
  auto model = runtime.ok() ? ServedModel::Load(name, file.path, **runtime) : runtime.status();
  const WriterLock lock(mutex_);
  Entry& entry = entries_[name];
  if (model.ok()) std::swap(entry.model, *model);
  return entry.last_load = InContext(Quoted(file.path), model.status());
}

absl::StatusOr<std::shared_ptr<const ServedModel>> ModelTable::Get(const std::string& name) const {
  const ReaderLock lock(mutex_);
  const auto found = name.empty() && entries_.size() == 1 ? entries_.begin() : entries_.find(name);
  if (found == entries_.end()) {
    if (entries_.empty())
      return absl::NotFoundError("this server has no models; start it with --model");
    const auto quote = [](std::string* text, const auto& entry) { *text += Quoted(entry.first); };
    return absl::NotFoundError(absl::StrCat("model: expected one of ",
                                            absl::StrJoin(entries_, ", ", quote), ", got ",
                                            name.empty() ? "none" : Quoted(name)));
  }
  if (found->second.model != nullptr) return found->second.model;
  return absl::FailedPreconditionError(
      absl::StrCat("the model ", Quoted(found->first),
                   " could not be loaded: ", found->second.last_load.message()));
}

absl::StatusOr<std::shared_ptr<const engine::Network>> ModelTable::Find(
    const std::string& name) const {
  if (name.empty()) return Invalid("model: expected a name, got none");
  TD_ASSIGN_OR_RETURN(const auto model, Get(name));
  return model->network;
}

std::vector<v1::ModelInfo> ModelTable::List() const {
  std::vector<v1::ModelInfo> infos;
  const ReaderLock lock(mutex_);
  for (const auto& [name, entry] : entries_) {
    v1::ModelInfo& info =
        infos.emplace_back(entry.model != nullptr ? entry.model->Info() : v1::ModelInfo());
    info.set_name(name);
    const std::string error(entry.last_load.message());
    info.set_error(IsUtf8(error) ? error : absl::CHexEscape(error));
  }
  return infos;
}

}  // namespace tensord::server
