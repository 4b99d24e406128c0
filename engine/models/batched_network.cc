#include "tensord/engine/models/batched_network.h"

#include "tensord/engine/exec/stopwatch.h"
#include "tensord/engine/models/batch_turn.h"
#include "tensord/engine/models/session_graph.h"
#include "tensord/kernels/device_loss.h"
#include "tensord/kernels/layout/layout.h"

namespace tensord::engine {
namespace {

using ViewPointers = std::span<const TensorView* const>;

TensorView ItemsOf(const TensorView& batch, int64_t first, int64_t count) {
  return {WithBatch(batch.spec, count),
          batch.as<char>() + first * WithBatch(batch.spec, 1).bytes()};
}

// The model at one batch size.
struct SizedModel {
  int64_t memory_bytes() const {
    return session->memory_bytes() + (graph != nullptr ? graph->memory_bytes() : 0);
  }

  // The tensors may have a shorter batch.
  absl::Status Run(kernels::Context& context, Session::Views inputs, Session::Views outputs) const {
    if (graph != nullptr) return graph->Queue(context, inputs, outputs);
    if (inputs[0].spec.dim(0) < batch) return RunPadded(context, inputs, outputs);
    TD_RETURN_IF_ERROR(context.FinishPhase());
    return session->Run([&] { return context.CheckInterrupt(); }, inputs, outputs);
  }

  // Pads the batch to the session's size by repeating its last item.
  absl::Status RunPadded(kernels::Context& context, Session::Views inputs,
                         Session::Views outputs) const {
    const int64_t count = inputs[0].spec.dim(0);
    std::vector<kernels::Buffer> buffers;
    const auto room_for = [&](Session::Views views) -> absl::StatusOr<std::vector<TensorView>> {
      std::vector<TensorView> padded;
      for (const TensorView& view : views) {
        const TensorSpec spec = WithBatch(view.spec, batch);
        TD_ASSIGN_OR_RETURN(buffers.emplace_back(), context.Allocate(spec.bytes()));
        padded.push_back({spec, buffers.back().get()});
      }
      return padded;
    };
    const auto copy = [&](const TensorView& from, const TensorView& to) {
      return Copy(context, kernels::StridedView(from), kernels::StridedView(to));
    };
    TD_ASSIGN_OR_RETURN(const auto padded_inputs, room_for(inputs));
    TD_ASSIGN_OR_RETURN(const auto padded_outputs, room_for(outputs));
    for (size_t i = 0; i < inputs.size(); ++i) {
      for (int64_t item = 0; item < batch; ++item) {
        TD_RETURN_IF_ERROR(copy(ItemsOf(inputs[i], std::min(item, count - 1), 1),
                                ItemsOf(padded_inputs[i], item, 1)));
      }
    }
    TD_RETURN_IF_ERROR(context.FinishPhase());
    TD_RETURN_IF_ERROR(
        session->Run([&] { return context.CheckInterrupt(); }, padded_inputs, padded_outputs));
    for (size_t i = 0; i < outputs.size(); ++i) {
      TD_RETURN_IF_ERROR(copy(ItemsOf(padded_outputs[i], 0, count), outputs[i]));
    }
    return absl::OkStatus();
  }

  int64_t batch = 0;
  std::chrono::nanoseconds run_time{};
  std::unique_ptr<Session> session;
  std::unique_ptr<SessionGraph> graph;  // It may be null.
};

class BatchedNetwork final : public Network {
 public:
  BatchedNetwork(Facts facts, std::vector<SizedModel> sizes)
      : facts_(std::move(facts)), sizes_(std::move(sizes)), first_part_(sizes_.back().batch + 1) {
    // Graphs run concurrently, which saves each part about half of the smallest size's run time.
    const auto hidden = sizes_[0].run_time / 2;
    std::vector<std::chrono::nanoseconds> least(first_part_.size());
    for (int64_t count = 1; count < std::ssize(least); ++count) {
      const auto total_time = [&](const SizedModel& part) {
        const auto rest = least[std::max<int64_t>(count - part.batch, 0)];
        return part.run_time + (part.graph != nullptr ? rest - hidden : rest);
      };
      // Only the nearest sizes are candidates. Other work on the GPU can distort the warm-up's
      // times, and a free choice could then cut every batch into small parts.
      const auto fitting = std::ranges::lower_bound(sizes_, count, {}, &SizedModel::batch);
      const auto smaller =
          fitting->batch > count && fitting != sizes_.begin() ? fitting - 1 : fitting;
      first_part_[count] = &*std::ranges::min_element(smaller, fitting + 1, {}, total_time);
      least[count] = total_time(*first_part_[count]);
    }
  }

  const Facts& facts() const override { return facts_; }

  int64_t memory_bytes() const override {
    int64_t bytes = 0;
    for (const SizedModel& size : sizes_) bytes += size.memory_bytes();
    return bytes;
  }

  absl::Status Run(kernels::Context& context, ViewPointers inputs,
                   ViewPointers outputs) const override {
    const int64_t count = inputs[0]->spec.dim(0);
    std::optional<BatchTurn> turn;
    for (int64_t first = 0; first < count;) {
      const SizedModel& part = *first_part_[std::min(count - first, sizes_.back().batch)];
      if (!turn && part.graph != nullptr && FillsGpu(count - first)) {
        turn.emplace(line_, &part == &sizes_.back()).Await();
      }
      const int64_t items = std::min(count - first, part.batch);
      const auto part_of = [&](ViewPointers views) {
        std::vector<TensorView> parts;
        for (const TensorView* view : views) parts.push_back(ItemsOf(*view, first, items));
        return parts;
      };
      TD_RETURN_IF_ERROR(part.Run(context, part_of(inputs), part_of(outputs)));
      first += items;
      if (count - first < sizes_.back().batch) continue;
      TD_RETURN_IF_ERROR(context.FinishPhase());
      turn.reset();
    }
    return context.FinishPhase();
  }

 private:
  // Whether this many items of a full batch take as long as one item alone. A shorter batch leaves
  // most of the GPU unused, and gains more from running beside others than from taking turns.
  bool FillsGpu(int64_t count) const {
    return sizes_.back().run_time * count / sizes_.back().batch >= sizes_[0].run_time;
  }

  const Facts facts_;
  const std::vector<SizedModel> sizes_;
  // For each batch length, the first part of the fastest way to split it.
  std::vector<const SizedModel*> first_part_;
  mutable BatchTurn::Line line_;
};

// Sets the outputs' shapes if this is the first run, and otherwise checks them.
absl::Status LearnOutputs(const std::vector<TensorSpec>& specs, int64_t batch, bool is_first,
                          std::vector<Port>& outputs) {
  for (size_t i = 0; i < specs.size(); ++i) {
    if (is_first) outputs[i].shape = specs[i].shape();
    if (specs[i].rank() > 0) outputs[i].shape[0] = -1;
    if (specs[i].rank() == 0 || specs[i].dim(0) != batch || specs[i].elements() == 0 ||
        !outputs[i].Accepts(specs[i])) {
      return Invalid("the output ", Quoted(outputs[i].name),
                     ": expected the batch and then axes of fixed lengths, got ",
                     ShapeText(specs[i].shape()), " for a batch of ", batch,
                     "; if the model holds its own NMS, export it without");
    }
  }
  return absl::OkStatus();
}

class NetworkLoader {
 public:
  NetworkLoader(Device& device, NetworkPlan plan) : device_(device), plan_(std::move(plan)) {}

  absl::StatusOr<std::unique_ptr<Network>> Load(SessionOpener open) && {
    for (const int64_t batch : plan_.batch_sizes) {
      if (!sizes_.empty() && !IsWorthDoubling(sizes_.back())) break;
      absl::Status status = Add(batch, open);
      if (status.ok()) continue;
      if (sizes_.empty() || !kernels::DeviceHealth().ok()) return status;
      break;
    }
    const SizedModel& largest = sizes_.back();
    Network::Facts& facts = plan_.facts;
    facts.nanoseconds_per_item =
        static_cast<double>(largest.run_time.count()) / static_cast<double>(largest.batch);
    facts.cpu_nodes = largest.session->NodesOnCpu();
    if (largest.session->stream().get() != nullptr) {
      absl::StrAppend(&facts.runtime, ", in batches of up to ", largest.batch,
                      largest.graph != nullptr ? ", as CUDA graphs" : ", without CUDA graphs");
      if (!why_no_graph_.empty()) absl::StrAppend(&facts.runtime, " since ", why_no_graph_);
    }
    return std::make_unique<BatchedNetwork>(std::move(facts), std::move(sizes_));
  }

 private:
  // A run that is already long fills the GPU, and doubling it would only delay other requests.
  bool IsWorthDoubling(const SizedModel& size) const {
    constexpr std::chrono::milliseconds kLongRun(25);
    const Budget& budget = device_.budget();
    return size.run_time < kLongRun &&
           2 * size.memory_bytes() < (budget.limit() - budget.used()) / 3;
  }

  absl::Status Add(int64_t batch, SessionOpener open) {
    SizedModel size = {.batch = batch};
    TD_ASSIGN_OR_RETURN(size.session, open(batch));
    std::vector<TensorSpec> inputs;
    std::vector<TensorSpec> outputs;
    // With fixed shapes, the second run is the first to use the runtime's plan of its memory.
    for (size_t run = 0; run < std::max<size_t>(plan_.trials.size(), 2); ++run) {
      inputs = plan_.trials[run % plan_.trials.size()];
      for (TensorSpec& spec : inputs) spec = WithBatch(spec, batch);
      Stopwatch stopwatch;
      TD_ASSIGN_OR_RETURN(outputs, size.session->WarmUp(inputs));
      if (run % plan_.trials.size() == 0)
        size.run_time = stopwatch.Lap() / size.session->instances();
      TD_RETURN_IF_ERROR(
          LearnOutputs(outputs, batch, sizes_.empty() && run == 0, plan_.facts.outputs));
    }
    if constexpr (kernels::kCudaBuilt) {
      if (plan_.graphs && plan_.trials.size() == 1 && size.session->stream().get() != nullptr) {
        TD_RETURN_IF_ERROR(TryToRecord(size, inputs, outputs));
      }
    }
    sizes_.push_back(std::move(size));
    return absl::OkStatus();
  }

  absl::Status TryToRecord(SizedModel& size, std::span<const TensorSpec> inputs,
                           std::span<const TensorSpec> outputs) {
    auto graph = SessionGraph::Record(device_, *size.session, inputs, outputs);
    if (absl::IsAborted(graph.status())) {
      why_no_graph_ = std::string(graph.status().message());
      plan_.graphs = false;
      return size.session->WarmUp(inputs).status();
    }
    TD_ASSIGN_OR_RETURN(size.graph, std::move(graph));
    size.run_time = size.graph->run_time();
    return absl::OkStatus();
  }

  Device& device_;
  NetworkPlan plan_;
  std::vector<SizedModel> sizes_;
  std::string why_no_graph_;
};

}  // namespace

absl::StatusOr<std::vector<Port>> InputsOfTrials(std::vector<Port> inputs,
                                                 std::span<const ModelRuntime::Trial> trials) {
  const auto has_as_many_inputs = [&](const ModelRuntime::Trial& trial) {
    return trial.size() == inputs.size();
  };
  if (inputs.empty() || !std::ranges::all_of(trials, has_as_many_inputs)) {
    return Invalid("expected the model to have the inputs that it was configured for");
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    Shape& shape = inputs[i].shape = trials[0][i].shape();
    for (const ModelRuntime::Trial& trial : trials) {
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (axis == 0 || shape[axis] != trial[i].shape()[axis]) shape[axis] = -1;
      }
    }
  }
  return inputs;
}

std::vector<int64_t> BatchSizesFor(const Port& input, int64_t most) {
  if (!input.shape.empty() && input.shape[0] > 0) return {input.shape[0]};
  std::vector<int64_t> sizes;
  for (int64_t size = 1; size <= most; size *= 2) sizes.push_back(size);
  return sizes;
}

absl::StatusOr<std::unique_ptr<Network>> LoadBatchedNetwork(Device& device, NetworkPlan plan,
                                                            SessionOpener open) {
  return NetworkLoader(device, std::move(plan)).Load(open);
}

}  // namespace tensord::engine
