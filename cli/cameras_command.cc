#include <iostream>

#include <absl/strings/str_format.h>

#include "tensord/cli/command.h"
#include "tensord/formats/camera_report.h"

namespace tensord::cli {
namespace {

class Cameras final : public Command {
 public:
  explicit Cameras(CLI::App& parent)
      : Command(parent, "cameras", "List the cameras that have tracks, or reset some") {
    CLI::Option* json = app().add_flag("--json", json_, "Print JSON");
    app()
        .add_option("--reset", resets_, "Forget these cameras' tracks")
        ->type_name("CAMERA")
        ->excludes(json);
  }

  absl::Status Run(const Remote& remote) override {
    if (!resets_.empty()) {
      absl::Status status;
      for (const std::string& name : resets_) {
        status.Update(remote.client.ResetCamera(name, remote.options));
      }
      return status;
    }
    TD_ASSIGN_OR_RETURN(const auto cameras, remote.client.ListCameras(remote.options));
    if (json_) {
      std::cout << formats::JsonLine(formats::JsonOfCameras(cameras));
      return absl::OkStatus();
    }
    if (!cameras.empty()) std::cout << "LAST FRAME  TRACKS  LAST ID  CAMERA\n";
    for (const v1::CameraInfo& camera : cameras) {
      std::cout << absl::StrFormat("%10d %7d %8d  %s\n", camera.last_frame(), camera.tracks(),
                                   camera.last_id(), camera.name());
    }
    return absl::OkStatus();
  }

 private:
  bool json_ = false;
  std::vector<std::string> resets_;
};

}  // namespace

void AddCamerasCommand(CLI::App& app, Commands& commands) {
  commands.push_back(std::make_unique<Cameras>(app));
}

}  // namespace tensord::cli
