#include "tensord/cli/photo_flags.h"

#include "tensord/cli/photo_files.h"
#include "tensord/proto/op_text.h"

namespace tensord::cli {

PhotoFlags::PhotoFlags(CLI::App& app) {
  const auto add = [&](const char* field, const char* syntax, const char* help) {
    app.add_option("--" + Dashed(field), texts_[field], help)->type_name(syntax)->group("Photos");
  };
  add("model", "NAME",
      "Run this model of the server's on photos, folders or a video, which take the place of the "
      "head");
  add("tile_size", "WxH", "Cut a larger photo into tiles of this size, and join their detections");
  add("tile_margin", "INTEGER",
      "The least that tiles overlap, in pixels. Default: a fifth of their shorter side");
}

bool PhotoFlags::chosen(const OpFlags& detect) const {
  const auto is_given = [](const auto& entry) { return entry.second.has_value(); };
  return std::ranges::any_of(texts_, is_given) ||
         (!detect.Has("head") && std::ranges::all_of(detect.Words("predictions"), NamesPhotos));
}

absl::StatusOr<v1::DetectPhotosRequest> PhotoFlags::Request(
    const Remote& remote, OpFlags& detect, std::vector<std::string>& photos) const {
  TD_ASSIGN_OR_RETURN(photos, ListPhotos(detect.Words("predictions")));
  detect.Take("predictions");
  v1::DetectPhotosRequest request;
  TD_RETURN_IF_ERROR(detect.Fill(remote, *request.mutable_options()));
  for (const auto& [name, text] : texts_) {
    if (!text) continue;
    const auto* field = v1::DetectPhotosRequest::descriptor()->FindFieldByName(name);
    TD_RETURN_IF_ERROR(InContext("--" + Dashed(name), ParseAttribute(*text, field, request)));
  }
  return request;
}

}  // namespace tensord::cli
