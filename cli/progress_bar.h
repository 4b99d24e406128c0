#pragma once

#include <unistd.h>

#include <iostream>

#include <absl/strings/str_format.h>

#include "tensord/client/client.h"

namespace tensord::cli {

// Shows a long transfer on standard error, if that is a terminal.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() {
    if (percent_ >= 0) std::cerr << "\n";
  }

  // The result must not outlive this.
  CallOptions Watching(CallOptions options) {
    if (isatty(STDERR_FILENO) != 0) {
      options.progress = [this](int64_t done, int64_t total) { Show(done, total); };
    }
    return options;
  }

 private:
  void Show(int64_t done, int64_t total) {
    constexpr int64_t kShortestShown = 16 << 20;
    constexpr int kWidth = 40;
    if (total < kShortestShown || done * 100 / total == percent_) return;
    percent_ = done * 100 / total;
    std::cerr << absl::StrFormat("\r[%-*s] %3d%% of %s", kWidth,
                                 std::string(percent_ * kWidth / 100, '#'), percent_,
                                 BytesText(total));
  }

  int64_t percent_ = -1;
};

}  // namespace tensord::cli
