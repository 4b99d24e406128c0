#include "tensord/kernels/layout/join_rows.h"

#include "tensord/kernels/for_each.h"

namespace tensord::kernels {

absl::Status JoinRows(Context& context, std::span<const PaddedRows> tensors, int32_t rows,
                      std::span<const int32_t> counts) {
  JoinRowsOfImages join = {.rows = rows};
  for (; !tensors.empty(); tensors = tensors.subspan(join.count)) {
    join.count = Min<int>(static_cast<int>(tensors.size()), JoinRowsOfImages::kMostTensors);
    std::copy_n(tensors.begin(), join.count, join.tensors);
    int32_t total = 0;
    for (join.first_image = 0; join.first_image < std::ssize(counts);
         join.first_image += join.images) {
      join.images = Min<int>(static_cast<int>(counts.size()) - join.first_image,
                             JoinRowsOfImages::kMostImages);
      for (int image = 0; image < join.images; ++image) {
        join.starts[image] = std::exchange(total, total + counts[join.first_image + image]);
      }
      TD_RETURN_IF_ERROR(ForEach(context, total - join.starts[0], join));
    }
  }
  return absl::OkStatus();
}

}  // namespace tensord::kernels
