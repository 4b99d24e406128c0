// A packed tensor is kept as U8, with its type in the metadata as "tensord.dtype:NAME".
#pragma once

#include <fstream>
#include <map>
#include <span>

#include "tensord/formats/archive.h"

namespace tensord::formats {

class Safetensors final : public Archive {
 public:
  using Metadata = std::map<std::string, std::string>;

  static absl::StatusOr<std::unique_ptr<Safetensors>> Open(const std::string& path);

  const std::vector<std::string>& names() const override { return names_; }
  absl::StatusOr<HostTensor> Read(size_t index) override;

  // For reading in parts. The offset counts from the end of the header.
  absl::StatusOr<TensorSpec> SpecOf(size_t index) const;
  absl::Status ReadData(int64_t offset, std::span<char> part);
  const std::string& header() const { return header_; }
  const Metadata& metadata() const { return metadata_; }

 private:
  struct Entry {
    std::string type;
    Shape shape;
    int64_t offset = 0;
    int64_t bytes = 0;
  };

  absl::Status ReadIndex(const std::string& text);
  absl::Status CheckPlaces(int64_t data_bytes) const;

  std::ifstream file_;
  std::string header_;
  Metadata metadata_;
  std::vector<std::string> names_;
  std::vector<Entry> entries_;
};

// All that comes before the data of these tensors, in this order.
std::string SafetensorsHeader(std::span<const std::pair<std::string, TensorSpec>> tensors,
                              const Safetensors::Metadata& metadata);

absl::Status WriteSafetensors(const std::string& path,
                              std::span<const std::pair<std::string, const HostTensor*>> tensors);

}  // namespace tensord::formats
