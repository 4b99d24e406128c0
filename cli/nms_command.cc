#include <iostream>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "tensord/cli/command.h"
#include "tensord/cli/json.h"
#include "tensord/cli/op_flags.h"
#include "tensord/proto/convert.h"

namespace tensord::cli {
namespace {

template <typename T>
std::span<const T> Group(const google::protobuf::RepeatedField<T>& values, int index, int count) {
  const size_t each = values.size() / count;
  return {values.data() + index * each, each};
}

Json KeptJson(const v1::Kept& kept) {
  Json json = {
      {"keep", kept.indices()}, {"invalid", kept.invalid()}, {"truncated", kept.truncated()}};
  if (!kept.scores().empty()) json["scores"] = kept.scores();
  if (!kept.classes().empty()) json["classes"] = kept.classes();
  const auto add_boxes = [&](const char* key, const auto& values) {
    for (int i = 0; !values.empty() && i < kept.indices_size(); ++i) {
      json[key].push_back(Group(values, i, kept.indices_size()));
    }
  };
  add_boxes("boxes", kept.boxes());
  add_boxes("rotated_boxes", kept.rotated_boxes());
  return json;
}

std::string KeptTable(const v1::Kept& kept) {
  const int count = kept.indices_size();
  std::string text = absl::StrCat(count, " kept", kept.truncated() ? ", cut by a cap" : "");
  if (kept.invalid() > 0) absl::StrAppend(&text, ", ", kept.invalid(), " invalid dropped");
  text += '\n';
  for (int i = 0; i < count; ++i) {
    absl::StrAppendFormat(&text, "%8d", kept.indices(i));
    const auto add = [&](const char* name, const auto& values) {
      if (values.empty()) return;
      absl::StrAppend(&text, "  ", name, " ", absl::StrJoin(Group(values, i, count), " "));
    };
    add("score", kept.scores());
    add("class", kept.classes());
    add("box", kept.rotated_boxes().empty() ? kept.boxes() : kept.rotated_boxes());
    text += '\n';
  }
  return text;
}

class Nms final : public Command {
 public:
  explicit Nms(CLI::App& parent)
      : Command(parent, "nms", "Exact non-maximum suppression, at any size"),
        flags_(app(), *v1::NmsOp::descriptor()) {
    CLI::Option* json = app().add_flag("--json", json_, "Print JSON");
    app()
        .add_option("--store-as", store_as_, "Store the results as NAME.indices and so on")
        ->excludes(json);
  }

  absl::Status Run(const Remote& remote) override {
    v1::NmsRequest request;
    TD_RETURN_IF_ERROR(CheckUtf8(store_as_));
    request.set_store_as(store_as_);
    TD_RETURN_IF_ERROR(flags_.Fill(*request.mutable_op()));
    TD_ASSIGN_OR_RETURN(const auto response, remote.client.Nms(request, remote.options));
    for (const v1::TensorInfo& stored : response.stored()) std::cout << stored.name() << "\n";
    const auto& images = response.images();
    if (!json_) {
      for (int i = 0; i < images.size(); ++i) {
        std::cout << (images.size() > 1 ? absl::StrCat("image ", i, ": ") : "")
                  << KeptTable(images[i]);
      }
      return absl::OkStatus();
    }
    TD_ASSIGN_OR_RETURN(const bool batched, IsBatched(remote, request.op()));
    Json list = Json::array();
    for (const v1::Kept& kept : images) list.push_back(KeptJson(kept));
    std::cout << (batched || list.size() != 1 ? Json{{"images", list}} : list[0]) << "\n";
    return absl::OkStatus();
  }

 private:
  // The form of the JSON follows the rank of the boxes, so that a batch of one is still a batch.
  static absl::StatusOr<bool> IsBatched(const Remote& remote, const v1::NmsOp& op) {
    if (op.has_tile_offsets()) return false;
    if (op.boxes().has_tensor()) return op.boxes().tensor().shape_size() == 3;
    TD_ASSIGN_OR_RETURN(const TensorSpec spec,
                        remote.client.Stat(op.boxes().name(), remote.options));
    return spec.rank() == 3;
  }

  OpFlags flags_;
  bool json_ = false;
  std::string store_as_;
};

}  // namespace

void AddNmsCommand(CLI::App& app, Commands& commands) {
  commands.push_back(std::make_unique<Nms>(app));
}

}  // namespace tensord::cli
