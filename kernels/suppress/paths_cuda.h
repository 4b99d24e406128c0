// The GPU's ways to suppress. SuppressCuda chooses among them.
#pragma once

#include "tensord/kernels/suppress/suppress.h"

namespace tensord::kernels {

// The most suppressors (boxes that can drop others) that one block holds.
inline constexpr int kBlockSuppressors = 1024;

// One block per image, for hard suppression without merging or a cap per class. Launch it directly
// after the scan. It sets the report's `unfinished` if an image is too large for a block, or if
// `only_count` is set. It always clears the tallies, and its last write is each image's candidate
// count in the report.
absl::Status LaunchBlockSuppression(Context& context, const SuppressProblem& problem,
                                    const Candidates& candidates, bool only_count);

// The candidates in order, best first. Image i has the ranks from i * width on.
struct Ranking {
  static constexpr int kAlignment = 256;  // Of `width`.

  static int32_t WidthFor(int32_t count) {
    return static_cast<int32_t>(RoundUp(Max(count, 1), kAlignment));
  }

  int32_t width = 0;
  int32_t total = 0;
  Key* keys = nullptr;  // 0 for a rank that has no candidate.
  Box* boxes = nullptr;
  int32_t* groups = nullptr;
  RotatedBox* rotated = nullptr;  // Null for upright boxes.
};

// Fills `ranking`, whose arrays `storage` owns, with at most `rule.max_candidates` per image.
absl::Status RankCandidates(Context& context, const Candidates& candidates, const Rule& rule,
                            Ranking& ranking, Scratch& storage);

// Whether SuppressWithMatrix supports the rule, and its matrices for `images` images of
// `candidates` candidates fit in 17 MB.
bool FitsMatrix(const Rule& rule, int32_t images, int32_t candidates);
// Hard suppression with a bit matrix of overlaps. It clears the tallies.
absl::Status SuppressWithMatrix(Context& context, const SuppressProblem& problem,
                                const Candidates& candidates, const Ranking& ranking);

// Every hard method, at any size, on the whole GPU.
absl::Status SuppressWithTree(Context& context, const SuppressProblem& problem,
                              const Candidates& candidates, const Ranking& ranking);

// Soft methods on the whole GPU, for upright boxes with few neighbours and no negative score. If it
// returns false it has changed nothing, and otherwise it has consumed the candidates' keys.
absl::StatusOr<bool> TrySoftRounds(Context& context, const SuppressProblem& problem,
                                   const Candidates& candidates, const Ranking& ranking);
// Soft methods for any boxes, with one block for each image. It consumes the ranking's keys.
absl::Status SuppressSoftly(Context& context, const SuppressProblem& problem,
                            const Candidates& candidates, const Ranking& ranking);

// Applies the caps to the ranks whose bit is set in `kept`, and writes the result with `boxes`. If
// `*undecided` is nonzero when the kernels run, the result is empty instead. A null `undecided`
// means that suppression is complete, and the tallies are then cleared.
absl::Status WriteKept(Context& context, const SuppressProblem& problem,
                       const Candidates& candidates, const Ranking& ranking, uint32_t* kept,
                       const uint32_t* undecided, const Box* boxes);

// Sorts `keys` into `sorted`, ascending. All their bits from `end_bit` on are 0, and keys that
// differ only below `begin_bit` are already in order.
absl::Status SortKeys(Context& context, uint64_t* keys, uint64_t* sorted, int32_t count,
                      int begin_bit, int end_bit);

// A kernel whose work depends on the data stops after about this many clock cycles, some 20 ms,
// so that the host can check the deadline.
inline constexpr int64_t kPhaseCycles = int64_t{1} << 25;

}  // namespace tensord::kernels
