#pragma once

#include <unistd.h>

#include <iostream>

#include <absl/strings/str_format.h>

#include "tensord/client/client.h"

namespace tensord::cli {

// Shows the progress of long work on standard error, if that is a terminal.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() {
    if (percent_ >= 0 || counts_) std::cerr << "\n";
  }

  static bool IsShown() { return isatty(STDERR_FILENO) != 0; }

  // The result must not outlive this.
  CallOptions Watching(CallOptions options) {
    if (IsShown()) {
      options.progress = [this](int64_t done, int64_t total) { Show(done, total); };
    }
    return options;
  }

  // For work that is not a transfer. `things` is a plural noun. A total of 0 means unknown.
  void ShowCount(int64_t done, int64_t total, const char* things) {
    if (total == 1 || !IsShown()) return;
    if (total > 1)
      return Draw(std::min(done, total) * 100 / total, absl::StrCat(total, " ", things));
    counts_ = true;
    std::cerr << "\r" << done << " " << things;
  }

 private:
  void Show(int64_t done, int64_t total) {
    constexpr int64_t kShortestShown = 16 << 20;
    if (total >= kShortestShown) Draw(done * 100 / total, BytesText(total));
  }

  void Draw(int64_t percent, const std::string& whole) {
    constexpr int kWidth = 40;
    if (std::exchange(percent_, percent) == percent) return;
    std::cerr << absl::StrFormat("\r[%-*s] %3d%% of %s", kWidth,
                                 std::string(percent * kWidth / 100, '#'), percent, whole);
  }

  int64_t percent_ = -1;
  bool counts_ = false;
};

}  // namespace tensord::cli
