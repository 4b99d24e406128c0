// Exact suppression at any size, on either back end. Detect and Nms differ only in their scans.
#pragma once

#include <absl/functional/function_ref.h>

#include "tensord/kernels/context.h"
#include "tensord/kernels/suppress/selection.h"

namespace tensord::kernels {

// Fills the keys, tables and tallies; the tallies start at zero. It is called again, with more
// capacity, if an image had more candidates than fit.
using Scan = absl::FunctionRef<absl::Status(const Candidates&)>;

struct SuppressProblem {
  CandidateLayout layout;
  bool mostly_candidates = false;  // The scan is expected to pass most of what it reads.
  Rule rule;
  SelectionWriter writer;
};

absl::Status Suppress(Context& context, const SuppressProblem& problem, Scan scan);

// Only scans. Returns the number of rows that are enough for any image's result: the rule's, or
// fewer if no image has that many candidates.
absl::StatusOr<int32_t> RowsNeeded(Context& context, const SuppressProblem& problem, Scan scan);

// The back ends' implementations of RowsNeeded() and Suppress().

absl::StatusOr<int32_t> MostCandidatesCpu(Context& context, const SuppressProblem& problem,
                                          Scan scan);
absl::StatusOr<int32_t> MostCandidatesCuda(Context& context, const SuppressProblem& problem,
                                           Scan scan);
absl::Status SuppressCpu(Context& context, const SuppressProblem& problem, Scan scan);
absl::Status SuppressCuda(Context& context, const SuppressProblem& problem, Scan scan);

// The capacity to try first.
int32_t FirstCapacity(const SuppressProblem& problem);

// Gives `candidates` its layout, and adds all its arrays but the tallies to `scratch`.
void AddCandidates(const CandidateLayout& layout, int32_t capacity, Candidates& candidates,
                   Scratch& scratch);

}  // namespace tensord::kernels
