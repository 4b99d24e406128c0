#include "tensord/engine/exec/fetch.h"

#include "tensord/kernels/layout/join_rows.h"

namespace tensord::engine {
namespace {

class Fetcher {
 public:
  Fetcher(Lane& lane, const Program& program, const Placement& placement)
      : lane_(lane), program_(program), placement_(placement) {}

  absl::Status Fetch(Outcome& outcome) {
    // Queued copies point into the elements, so they must not move.
    outcome.fetched.reserve(std::ranges::count_if(
        program_.outputs, [](const Output& output) { return output.destination.fetch; }));
    int64_t total = 0;
    for (const Output& output : program_.outputs) {
      if (!output.destination.fetch) continue;
      const std::string& name = output.destination.name;
      TensorSpec spec = output.view.spec;
      ByteRows rows = {output.view.data, spec.bytes()};
      if (output.counts != nullptr && spec.bytes() > 0) {
        Shape shape = spec.shape();
        TD_ASSIGN_OR_RETURN(shape[1], LongestCount(*output.counts));
        TD_ASSIGN_OR_RETURN(spec, TensorSpec::Make(spec.dtype(), std::move(shape)));
        rows = {rows.first, spec.bytes() / spec.dim(0), spec.dim(0), rows.bytes / spec.dim(0)};
      }
      if (output.in_caller_memory || output.window.memory != nullptr) {
        outcome.written.push_back({name, spec});
        TD_RETURN_IF_ERROR(output.joined ? AddToJoin(output) : WriteToWindow(output, rows));
        continue;
      }
      if ((total += spec.bytes()) > program_.response_room) {
        return absl::ResourceExhaustedError(
            absl::StrCat("expected a response of at most ", BytesText(program_.response_room),
                         ", got ", BytesText(total), " or more; store the result, then get it"));
      }
      TD_RETURN_IF_ERROR(HoldAnswer(program_, spec));
      std::string& bytes = outcome.fetched.emplace_back(Fetched{name, {spec}}).tensor.bytes;
      if (placement_.IsInStaging(output)) {
        bytes = PackedRows(rows);
      } else {
        TD_RETURN_IF_ERROR(ReadInParts(output, rows, bytes));
      }
    }
    TD_RETURN_IF_ERROR(Join());
    return AwaitReads();
  }

 private:
  absl::Status AddToJoin(const Output& output) {
    TD_ASSIGN_OR_RETURN(void* destination, program_.allocate_for_caller(output));
    const TensorSpec& spec = output.view.spec;
    if (spec.bytes() == 0) return absl::OkStatus();
    joined_rows_ = static_cast<int32_t>(spec.dim(1));
    to_join_.push_back({output.view.as<uint32_t>(), static_cast<uint32_t*>(destination),
                        static_cast<int32_t>(spec.rank() == 3 ? spec.dim(2) : 1)});
    return absl::OkStatus();
  }

  // One launch joins all pending outputs, which share `counts_`.
  absl::Status Join() {
    if (to_join_.empty()) return absl::OkStatus();
    reading_ |= !program_.may_leave_queued;
    return JoinRows(lane_, std::exchange(to_join_, {}), joined_rows_, counts_);
  }

  absl::Status Read(const Value& value, const ByteRows& rows, void* destination) {
    if (placement_.IsInStaging(value) || rows.bytes == 0) {
      PackRows(destination, rows);
      return absl::OkStatus();
    }
    reading_ = true;
    return lane_.Transfer(destination, rows);
  }

  // Resizing a long string is slow too, so `bytes` grows in parts with interrupt checks between.
  absl::Status ReadInParts(const Value& value, const ByteRows& rows, std::string& bytes) {
    constexpr int64_t kPart = Lane::kBytesPerPhase;
    bytes.reserve(rows.bytes * rows.count);
    const int64_t together = std::max<int64_t>(kPart / std::max<int64_t>(rows.bytes, 1), 1);
    for (int64_t row = 0; row < rows.count; row += together) {
      for (int64_t done = 0; done < rows.bytes; done += kPart) {
        const ByteRows part = {static_cast<const char*>(rows.first) + row * rows.stride + done,
                               std::min(kPart, rows.bytes - done),
                               std::min(together, rows.count - row), rows.stride};
        const size_t filled = bytes.size();
        if (filled > 0) TD_RETURN_IF_ERROR(lane_.CheckInterrupt());
        bytes.resize(filled + part.bytes * part.count);
        TD_RETURN_IF_ERROR(Read(value, part, bytes.data() + filled));
      }
    }
    return absl::OkStatus();
  }

  absl::Status WriteToWindow(const Output& output, const ByteRows& rows) {
    if (output.window.memory == nullptr || rows.bytes == 0) return absl::OkStatus();
    reading_ = true;
    return InContext(absl::StrCat("the window ", Quoted(output.destination.name)),
                     output.window.memory->Write(lane_, rows, output.window.offset));
  }

  absl::Status AwaitReads() {
    return std::exchange(reading_, false) ? lane_.Wait() : absl::OkStatus();
  }

  // Outputs that share counts are adjacent, so caching the last result is enough.
  absl::StatusOr<int64_t> LongestCount(const Output& counts) {
    if (counted_ == &counts) return longest_;
    TD_RETURN_IF_ERROR(Join());
    counts_.resize(counts.view.spec.elements());
    absl::Status status =
        Read(counts, {counts.view.data, counts.view.spec.bytes()}, counts_.data());
    status.Update(AwaitReads());
    TD_RETURN_IF_ERROR(status);
    counted_ = &counts;
    return longest_ = std::ranges::max(counts_);
  }

  Lane& lane_;
  const Program& program_;
  const Placement& placement_;
  bool reading_ = false;
  const Output* counted_ = nullptr;
  std::vector<int32_t> counts_;
  int64_t longest_ = 0;
  absl::InlinedVector<kernels::PaddedRows, 8> to_join_;
  int32_t joined_rows_ = 0;
};

}  // namespace

absl::Status FetchOutputs(Lane& lane, const Program& program, const Placement& placement,
                          Outcome& outcome) {
  return Fetcher(lane, program, placement).Fetch(outcome);
}

absl::Status HoldAnswer(const Program& program, const TensorSpec& spec) {
  // Serializing the response copies a short tensor, but only references a long one.
  constexpr int64_t kLongestCopied = 32 << 10;
  absl::Status held = program.origin.Hold(
      program.answer_copies * spec.bytes() + std::min(spec.bytes(), kLongestCopied), "the answer");
  if (held.ok()) return held;
  return {held.code(), absl::StrCat(held.message(), "; store the result, then get it")};
}

}  // namespace tensord::engine
