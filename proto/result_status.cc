#include "tensord/proto/result_status.h"

namespace tensord {

absl::Status StatusOf(const v1::JobResult& result) {
  return {static_cast<absl::StatusCode>(result.code()), result.message()};
}

absl::Status StatusOf(const v1::PhotoResult& result) {
  return {static_cast<absl::StatusCode>(result.code()), result.message()};
}

}  // namespace tensord
