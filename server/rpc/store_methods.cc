#include "tensord/server/rpc/store_methods.h"

#include "tensord/server/runtime/transfer.h"

namespace tensord::server {
namespace {

v1::TensorInfo InfoOf(const std::string& name, const Binding& binding) {
  v1::TensorInfo info = ToProto(name, binding.tensor->spec);
  info.set_persistent(binding.persistent);
  if (binding.expiry != absl::InfiniteFuture()) {
    info.set_ttl_ns(std::max<int64_t>(absl::ToInt64Nanoseconds(binding.expiry - absl::Now()), 1));
  }
  return info;
}

class PutHandler {
 public:
  explicit PutHandler(Runtime& runtime) : runtime_(runtime) {}

  absl::Status operator()(Turn& turn) { return InContext("put", Take(turn)); }

 private:
  absl::Status Take(Turn& turn) {
    v1::PutRequest message;
    if (turn.received != nullptr) TD_RETURN_IF_ERROR(turn.Parse(message));
    if (upload_ == nullptr) {
      if (!message.has_info()) return Invalid("info: expected it in the first message, got none");
      TD_RETURN_IF_ERROR(Start(message.info(), turn.caller.interrupt));
    } else if (message.has_info()) {
      return Invalid("info: expected it only in the first message, got more");
    }
    if (turn.received != nullptr) return upload_->Append(message.chunk());

    TD_ASSIGN_OR_RETURN(const TensorRef tensor, std::move(*upload_).Finish());
    TD_RETURN_IF_ERROR(runtime_.store.Publish({{name_, tensor}}, lifetime_));
    // Unless it has been replaced or has expired since, the store knows more.
    const absl::StatusOr<Binding> bound = Store::Snapshot(runtime_.store).Stat(name_);
    const bool current = bound.ok() && bound->tensor == tensor;
    const Binding asked = {tensor, absl::Now() + lifetime_.ttl.value_or(absl::InfiniteDuration()),
                           lifetime_.persistent};
    v1::PutResponse response;
    *response.mutable_info() = InfoOf(name_, current ? *bound : asked);
    return turn.Send(response);
  }

  absl::Status Start(const v1::TensorInfo& info, const Interrupt& interrupt) {
    TD_RETURN_IF_ERROR(CheckName(info.name()));
    TD_ASSIGN_OR_RETURN(const TensorSpec spec, SpecFromProto(info));
    if (info.ttl_ns() < 0) return Invalid("ttl_ns: expected 0 or more, got ", info.ttl_ns());
    if (info.persistent()) TD_RETURN_IF_ERROR(runtime_.store.CheckCanPersist());
    name_ = info.name();
    lifetime_.persistent = info.persistent();
    if (info.ttl_ns() > 0) lifetime_.ttl = absl::Nanoseconds(info.ttl_ns());
    TD_ASSIGN_OR_RETURN(Upload upload, Upload::Start(runtime_.device, spec, interrupt));
    upload_ = std::make_shared<Upload>(std::move(upload));
    return absl::OkStatus();
  }

  Runtime& runtime_;
  std::string name_;
  Lifetime lifetime_;
  std::shared_ptr<Upload> upload_;
};

class GetHandler {
 public:
  explicit GetHandler(Runtime& runtime) : runtime_(runtime) {}

  absl::Status operator()(Turn& turn) {
    return InContext("get", turn.received != nullptr ? Start(turn) : SendChunk(turn));
  }

 private:
  absl::Status Start(Turn& turn) {
    TD_RETURN_IF_ERROR(turn.Parse(left_));
    TD_ASSIGN_OR_RETURN(const Binding binding, Store::Snapshot(runtime_.store).Stat(left_.name()));
    tensor_ = binding.tensor;
    const int64_t size = tensor_->spec.bytes();
    if (left_.ranges().empty()) left_.add_ranges()->set_length(size);
    for (const v1::ByteRange& range : left_.ranges()) {
      if (!CheckRange(range.offset(), range.length(), size).ok()) {
        return absl::OutOfRangeError(absl::StrCat("ranges: expected one within ", size,
                                                  " bytes, got ", range.length(), " bytes at ",
                                                  range.offset()));
      }
    }
    v1::GetResponse response;
    *response.mutable_info() = InfoOf(left_.name(), binding);
    return turn.Send(response);
  }

  absl::Status SendChunk(Turn& turn) {
    while (next_ < left_.ranges_size() && left_.ranges(next_).length() == 0) ++next_;
    if (next_ == left_.ranges_size()) return absl::OkStatus();
    v1::ByteRange& range = *left_.mutable_ranges(next_);
    v1::GetResponse response;
    std::string& chunk = *response.mutable_chunk();
    chunk.resize(std::min(kChunkBytes, range.length()));
    TD_RETURN_IF_ERROR(
        ReadStored(runtime_.device, *tensor_, range.offset(), chunk, turn.caller.interrupt));
    range.set_offset(range.offset() + std::ssize(chunk));
    range.set_length(range.length() - std::ssize(chunk));
    return turn.Send(response);
  }

  Runtime& runtime_;
  TensorRef tensor_;
  v1::GetRequest left_;
  int next_ = 0;
};

}  // namespace

void AddStoreMethods(Runtime& runtime, Service& service) {
  Store& store = runtime.store;
  service.Add({"Put", Method::kUpload, Method::kChanges, PutHandler(runtime)});
  service.Add({"Get", Method::kDownload, Method::kUses, GetHandler(runtime)});
  service.AddUnary<v1::ListRequest, v1::ListResponse>(
      [&store](const auto& request, auto& response) {
        for (const auto& [name, binding] : store.List(request.prefix())) {
          *response.add_tensors() = InfoOf(name, binding);
        }
        return absl::OkStatus();
      });
  service.AddUnary<v1::StatRequest, v1::StatResponse>(
      [&store](const auto& request, auto& response) {
        const absl::StatusOr<Binding> binding = Store::Snapshot(store).Stat(request.name());
        if (binding.ok()) *response.mutable_info() = InfoOf(request.name(), *binding);
        return binding.status();
      });
  service.AddUnary<v1::DeleteRequest, v1::DeleteResponse>(
      [&store](const auto& request, auto& /*response*/) { return store.Remove(request.name()); },
      Method::kChanges);
}

}  // namespace tensord::server
