#include "tensord/server/api/store_methods.h"

#include "tensord/server/state/transfer.h"

namespace tensord::server {
namespace {

template <typename Request>
Conditions ConditionsOf(const Caller& caller, const std::string& name, const Request& request) {
  Conditions conditions = {{}, caller.interrupt, {.connection = caller.origin.connection}};
  if (request.has_if_version()) conditions.versions[name] = request.if_version();
  return conditions;
}

class PutHandler {
 public:
  explicit PutHandler(Runtime& runtime) : runtime_(runtime) {}

  absl::Status operator()(Turn& turn) { return InContext("put", Take(turn)); }

 private:
  absl::Status Take(Turn& turn) {
    v1::PutRequest message;
    if (turn.has_request) TD_RETURN_IF_ERROR(turn.Parse(message));
    if (upload_ == nullptr) {
      if (!message.has_info()) return Invalid("info: expected it in the first message, got none");
      TD_RETURN_IF_ERROR(Start(message, turn.caller));
    } else if (message.has_info() || message.has_if_version()) {
      return Invalid(message.has_info() ? "info" : "if_version",
                     ": expected it only in the first message, got more");
    }
    if (turn.has_request) {
      if (!message.chunk().empty()) return upload_->Append(message.chunk());
      TD_ASSIGN_OR_RETURN(const engine::ExternalRange left,
                          engine::DataLeftIn(turn.caller.message, message));
      return upload_->Append(left);
    }

    TD_ASSIGN_OR_RETURN(const engine::TensorRef tensor, std::move(*upload_).Finish());
    TD_ASSIGN_OR_RETURN(const Bindings bound,
                        runtime_.store.Publish({{name_, tensor}}, lifetime_, conditions_));
    v1::PutResponse response;
    *response.mutable_info() = InfoOf(name_, bound.at(name_));
    return turn.Send(std::move(response));
  }

  // Does the checks up front, so that a tensor is refused here or at its first chunk, and not after
  // its last.
  absl::Status Start(const v1::PutRequest& first, const Caller& caller) {
    const v1::TensorInfo& info = first.info();
    TD_RETURN_IF_ERROR(engine::CheckName(info.name()));
    TD_ASSIGN_OR_RETURN(const TensorSpec spec, SpecFromProto(info));
    if (info.ttl_ns() < 0) return Invalid("ttl_ns: expected 0 or more, got ", info.ttl_ns());
    if (info.persistent()) TD_RETURN_IF_ERROR(runtime_.store.CheckCanPersist());
    name_ = info.name();
    lifetime_.persistent = info.persistent();
    if (info.ttl_ns() > 0) lifetime_.ttl = absl::Nanoseconds(info.ttl_ns());
    conditions_ = ConditionsOf(caller, name_, first);
    conditions_.demand.admitted = true;
    TD_RETURN_IF_ERROR(runtime_.store.CheckVersions(conditions_.versions));
    TD_RETURN_IF_ERROR(runtime_.store.CheckRoomFor(name_));
    TD_ASSIGN_OR_RETURN(Upload upload, Upload::Start(runtime_.device, spec, caller.interrupt,
                                                     caller.origin.connection));
    upload_ = std::make_shared<Upload>(std::move(upload));
    return absl::OkStatus();
  }

  Runtime& runtime_;
  std::string name_;
  Lifetime lifetime_;
  Conditions conditions_;
  std::shared_ptr<Upload> upload_;
};

class GetHandler {
 public:
  explicit GetHandler(Runtime& runtime) : runtime_(runtime) {}

  absl::Status operator()(Turn& turn) {
    return InContext("get", turn.has_request ? Start(turn) : SendChunk(turn));
  }

 private:
  absl::Status Start(Turn& turn) {
    TD_RETURN_IF_ERROR(turn.Parse(left_));
    TD_ASSIGN_OR_RETURN(const Binding binding, Store::Snapshot(runtime_.store).Stat(left_.name()));
    tensor_ = binding.tensor;
    const int64_t size = tensor_->spec.bytes();
    if (left_.ranges().empty()) left_.add_ranges()->set_length(size);
    int64_t longest_chunk = 0;
    for (const v1::ByteRange& range : left_.ranges()) {
      longest_chunk = std::max(longest_chunk, std::min(range.length(), kChunkBytes));
      if (!engine::CheckRange(range.offset(), range.length(), size).ok()) {
        return absl::OutOfRangeError(absl::StrCat("ranges: expected one within ", size,
                                                  " bytes, got ", range.length(), " bytes at ",
                                                  range.offset()));
      }
    }
    // The ranges outlive this turn, so they get a charge of their own. It includes room for a
    // chunk, so that a download cannot run out of memory half-way.
    held_ = std::make_shared<engine::Charge>(turn.caller.origin.budget());
    TD_RETURN_IF_ERROR(
        held_->Add(static_cast<int64_t>(left_.SpaceUsedLong()) + longest_chunk, "the download"));
    v1::GetResponse response;
    *response.mutable_info() = InfoOf(left_.name(), binding);
    return turn.Send(std::move(response));
  }

  absl::Status SendChunk(Turn& turn) {
    while (next_ < left_.ranges_size() && left_.ranges(next_).length() == 0) ++next_;
    if (next_ == left_.ranges_size()) return absl::OkStatus();
    v1::ByteRange& range = *left_.mutable_ranges(next_);
    v1::GetResponse response;
    std::string& chunk = *response.mutable_chunk();
    chunk.resize(std::min(kChunkBytes, range.length()));
    const engine::Demand demand = {.admitted = std::exchange(admitted_, true),
                                   .connection = turn.caller.origin.connection};
    TD_RETURN_IF_ERROR(ReadStored(runtime_.device, *tensor_, range.offset(), chunk,
                                  turn.caller.interrupt, demand));
    range.set_offset(range.offset() + std::ssize(chunk));
    range.set_length(range.length() - std::ssize(chunk));
    return turn.Send(std::move(response));
  }

  Runtime& runtime_;
  engine::TensorRef tensor_;
  v1::GetRequest left_;
  int next_ = 0;
  bool admitted_ = false;  // A full queue refuses only the first chunk.
  std::shared_ptr<engine::Charge> held_;
};

}  // namespace

void AddStoreMethods(Runtime& runtime, Service& service) {
  Store& store = runtime.store;
  service.Add({"Put", Method::kUpload, Method::kChanges, PutHandler(runtime)});
  service.Add({"Get", Method::kDownload, Method::kUses, GetHandler(runtime)});
  service.AddUnary<v1::ListRequest, v1::ListResponse>(
      [&store](const Caller& caller, const auto& request, auto& response) -> absl::Status {
        TD_ASSIGN_OR_RETURN(const Bindings listed, store.List(request.prefix(), caller.origin));
        for (const auto& [name, binding] : listed) {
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
      [&store](const Caller& caller, const auto& request, auto& /*response*/) {
        return store.Remove(request.name(), ConditionsOf(caller, request.name(), request));
      },
      Method::kChanges);
}

}  // namespace tensord::server
