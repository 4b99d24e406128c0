// Detects in a head of one anchor and two classes, on the server at the address given.
#include <iostream>

#include "tensord/client/client.h"
#include "tensord/client/detections.h"

// `head` is a YOLOv8 head, made with tensord::HostTensor::Make(dtype, shape, bytes).
absl::Status PrintDetections(const tensord::Client& client, tensord::HostTensor head) {
  tensord::v1::DetectRequest request;
  tensord::v1::DetectOp& op = *request.mutable_op();
  op.set_head(tensord::v1::HEAD_YOLOV8);
  *op.mutable_predictions() = tensord::Inline(std::move(head));  // or tensord::Stored("name")
  tensord::v1::Size& size = *op.add_image_size();
  size.set_width(1920);
  size.set_height(1080);

  const auto response = client.Detect(request, {.timeout = std::chrono::seconds(1)});
  if (!response.ok()) return response.status();
  for (const tensord::Detection& found : tensord::Unpack(response->images(0))) {
    std::cout << found.class_id << " " << found.score << "\n";
  }
  return absl::OkStatus();
}

int main(int argc, char** argv) {
  const tensord::Client client(argc > 1 ? argv[1] : "127.0.0.1:50051");
  const float values[] = {320, 320, 100, 50, 0.1F, 0.75F};
  const std::string bytes(reinterpret_cast<const char*>(values), sizeof(values));
  const absl::Status status =
      PrintDetections(client, *tensord::HostTensor::Make(tensord::DType::kF32, {1, 6, 1}, bytes));
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
