// Removes the padding between the images of padded outputs.
#pragma once

#include <span>

#include "tensord/kernels/context.h"

namespace tensord::kernels {

// [images, rows, words] of 4 bytes each, and where the rows that are in use go.
struct PaddedRows {
  const uint32_t* from;
  uint32_t* to;
  int32_t words;
};

// One call for each row in use of some consecutive images.
struct JoinRowsOfImages {
  static constexpr int kMostImages = 128;
  static constexpr int kMostTensors = 8;

  TD_PORTABLE void operator()(int64_t i) const {
    const int64_t place = starts[0] + i;
    int image = 0;
    for (int step = kMostImages / 2; step > 0; step /= 2) {
      if (image + step < images && starts[image + step] <= place) image += step;
    }
    const int64_t source = int64_t{first_image + image} * rows + (place - starts[image]);
    for (int tensor = 0; tensor < count; ++tensor) {
      const auto [from, to, words] = tensors[tensor];
      for (int word = 0; word < words; ++word)
        to[place * words + word] = from[source * words + word];
    }
  }

  PaddedRows tensors[kMostTensors];
  int count;
  int32_t rows;
  int first_image;
  int images;
  int32_t starts[kMostImages];  // Of each image's rows in the result.
};

// Puts the first `counts[i]` of each image's `rows` rows one after another. `counts` is on the
// host.
absl::Status JoinRows(Context& context, std::span<const PaddedRows> tensors, int32_t rows,
                      std::span<const int32_t> counts);

}  // namespace tensord::kernels
