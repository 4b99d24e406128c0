// ONNX Runtime can make CUDA graphs itself, but each then belongs to one thread and one stream, and
// its capture makes other threads' allocations fail.
#include "tensord/core/mutex.h"
#include "tensord/engine/exec/stopwatch.h"
#include "tensord/engine/models/session_graph.h"
#include "tensord/kernels/cuda/handles.h"
#include "tensord/kernels/elements/convert.h"

namespace tensord::engine {
namespace {

using kernels::CudaStatus;

// `own` are the graph's allocations, which have no memory before it runs.
absl::StatusOr<cudaMemoryType> MemoryTypeOf(const void* address,
                                            std::span<const cudaMemAllocNodeParams> own) {
  const auto holds = [&](const cudaMemAllocNodeParams& block) {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(block.dptr) <
           block.bytesize;
  };
  if (std::ranges::any_of(own, holds)) return cudaMemoryTypeDevice;
  cudaPointerAttributes attributes = {};
  TD_RETURN_IF_ERROR(CudaStatus(cudaPointerGetAttributes(&attributes, address)));
  return attributes.type;
}

// A graph's allocations share addresses where their lifetimes allow it. The driver's own total is
// no measure of one graph, since idle graphs lend their memory to others.
int64_t BytesCoveredBy(std::vector<cudaMemAllocNodeParams> blocks) {
  std::ranges::sort(blocks, {}, &cudaMemAllocNodeParams::dptr);
  uintptr_t covered = 0;
  uintptr_t reach = 0;
  for (const cudaMemAllocNodeParams& block : blocks) {
    const auto start = reinterpret_cast<uintptr_t>(block.dptr);
    const uintptr_t first_new = std::max(start, reach);
    reach = std::max(reach, start + block.bytesize);
    covered += reach - first_new;
  }
  return static_cast<int64_t>(covered);
}

// A graph cannot repeat a copy from pageable memory, which may be freed by the next run, or a copy
// to the host, which no host code would read.
absl::Status CheckRepeatableCopy(cudaGraphNode_t node,
                                 std::span<const cudaMemAllocNodeParams> own) {
  cudaMemcpy3DParms copy = {};
  TD_RETURN_IF_ERROR(CudaStatus(cudaGraphMemcpyNodeGetParams(node, &copy)));
  TD_ASSIGN_OR_RETURN(const cudaMemoryType from, MemoryTypeOf(copy.srcPtr.ptr, own));
  TD_ASSIGN_OR_RETURN(const cudaMemoryType to, MemoryTypeOf(copy.dstPtr.ptr, own));
  if (from != cudaMemoryTypeUnregistered && to == cudaMemoryTypeDevice) return absl::OkStatus();
  return absl::AbortedError("it exchanges data with the CPU as it runs");
}

class CudaSessionGraph final : public SessionGraph {
 public:
  CudaSessionGraph(Device& device, Session& session)
      : device_(device), session_(session), stream_(session.stream()), reserved_(device.budget()) {}

  ~CudaSessionGraph() override {
    cudaSetDevice(device_.ordinal);
    stream_.Wait().IgnoreError();
    graph_.reset();
    if (allocates_) cudaDeviceGraphMemTrim(device_.ordinal);
    for (const cudaHostNodeParams& call : clean_up_) call.fn(call.userData);
  }

  // A graph that left out part of the work would give stale answers. So it is captured with zeros,
  // and must then give the same bits as the session for other data.
  absl::Status Record(std::span<const TensorSpec> inputs, std::span<const TensorSpec> outputs) {
    TD_RETURN_IF_ERROR(CudaStatus(cudaSetDevice(device_.ordinal)));
    TD_ASSIGN_OR_RETURN(event_, kernels::MakeEvent(cudaEventDisableTiming));
    TD_RETURN_IF_ERROR(Allocate(inputs, inputs_));
    TD_RETURN_IF_ERROR(Allocate(outputs, outputs_));
    TD_RETURN_IF_ERROR(FillInputs(true));
    TD_RETURN_IF_ERROR(session_.Run({}, inputs_, outputs_));
    TD_ASSIGN_OR_RETURN(const std::string expected, ReadOutputs());
    TD_RETURN_IF_ERROR(FillInputs(false));
    TD_RETURN_IF_ERROR(session_.Run({}, inputs_, outputs_));

    TD_RETURN_IF_ERROR(Capture());
    TD_RETURN_IF_ERROR(FillInputs(true));
    for (int run = 0; run < 3; ++run) {
      Stopwatch stopwatch;
      TD_RETURN_IF_ERROR(CudaStatus(cudaGraphLaunch(graph_.get(), stream_.get())));
      TD_RETURN_IF_ERROR(stream_.Wait());
      run_time_ = std::min(run_time_, stopwatch.Lap());
    }
    if (allocates_) {
      // The runs before the capture allocated from the default pool. Release what it has cached.
      cudaMemPool_t pool = nullptr;
      TD_RETURN_IF_ERROR(CudaStatus(cudaDeviceGetDefaultMemPool(&pool, device_.ordinal)));
      TD_RETURN_IF_ERROR(CudaStatus(cudaMemPoolTrimTo(pool, 0)));
    }
    TD_ASSIGN_OR_RETURN(const std::string replayed, ReadOutputs());
    return replayed == expected ? absl::OkStatus()
                                : absl::AbortedError("a graph of it gave other results");
  }

  // Items beyond a shorter batch keep earlier data, and their results are not read. A graph that
  // allocates has to map its memory again on another stream, so all runs go to the session's.
  absl::Status Queue(kernels::Context& context, Session::Views inputs,
                     Session::Views outputs) override {
    const MutexLock lock(mutex_);
    absl::Status status;
    for (size_t i = 0; i < inputs.size() && status.ok(); ++i) {
      status = stream_.Copy(inputs_[i].data, inputs[i].data, inputs[i].spec.bytes());
    }
    if (status.ok()) status = CudaStatus(cudaGraphLaunch(graph_.get(), stream_.get()));
    for (size_t i = 0; i < outputs.size() && status.ok(); ++i) {
      status = stream_.Copy(outputs[i].data, outputs_[i].data, outputs[i].spec.bytes());
    }
    status.Update(CudaStatus(cudaEventRecord(event_.get(), stream_.get())));
    status.Update(CudaStatus(cudaStreamWaitEvent(context.stream(), event_.get())));
    return status;
  }

  std::chrono::nanoseconds run_time() const override { return run_time_; }
  int64_t memory_bytes() const override { return reserved_.bytes(); }

 private:
  absl::Status Allocate(std::span<const TensorSpec> specs, std::vector<TensorView>& views) {
    for (const TensorSpec& spec : specs) {
      TD_RETURN_IF_ERROR(reserved_.GrowBy(spec.bytes()));
      TD_ASSIGN_OR_RETURN(memory_.emplace_back(), stream_.Allocate(spec.bytes()));
      views.push_back({spec, memory_.back().get()});
    }
    return absl::OkStatus();
  }

  // Fills the inputs with zeros or a test pattern. Integers wider than a byte always stay zero,
  // since they may be indices or counts.
  absl::Status FillInputs(bool with_pattern) {
    constexpr int kPeriod = 251;
    for (const TensorView& input : inputs_) {
      const TensorSpec item = WithBatch(input.spec, 1);
      const bool is_byte = item.dtype() == DType::kU8 || item.dtype() == DType::kI8;
      std::string values(item.bytes(), '\0');
      if (with_pattern && (is_byte || IsFloat(item.dtype()))) {
        for (int64_t i = 0; i < item.elements(); ++i) {
          const auto level = static_cast<float>(i % kPeriod);
          kernels::Elements{values.data(), item.dtype()}.Store(i,
                                                               is_byte ? level : level / kPeriod);
        }
      }
      for (int64_t at = 0; at < input.spec.bytes(); at += item.bytes()) {
        TD_RETURN_IF_ERROR(stream_.Copy(input.as<char>() + at, values.data(), item.bytes()));
      }
    }
    return stream_.Wait();
  }

  absl::StatusOr<std::string> ReadOutputs() {
    std::string bytes;
    for (const TensorView& output : outputs_) {
      bytes.resize(bytes.size() + output.spec.bytes());
      TD_RETURN_IF_ERROR(stream_.Copy(bytes.data() + bytes.size() - output.spec.bytes(),
                                      output.data, output.spec.bytes()));
      TD_RETURN_IF_ERROR(stream_.Wait());
    }
    return bytes;
  }

  absl::Status Capture() {
    TD_RETURN_IF_ERROR(
        CudaStatus(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeRelaxed)));
    absl::Status status = session_.Capture(inputs_, outputs_);
    cudaGraph_t captured = nullptr;
    status.Update(CudaStatus(cudaStreamEndCapture(stream_.get(), &captured)));
    const kernels::CudaGraph graph(captured);
    if (!status.ok()) return absl::AbortedError("CUDA could not record its run");
    size_t count = 0;
    TD_RETURN_IF_ERROR(CudaStatus(cudaGraphGetNodes(captured, nullptr, &count)));
    std::vector<cudaGraphNode_t> nodes(count);
    TD_RETURN_IF_ERROR(CudaStatus(cudaGraphGetNodes(captured, nodes.data(), &count)));
    std::vector<cudaMemAllocNodeParams> blocks;
    std::vector<cudaGraphNode_t> copies;
    for (cudaGraphNode_t node : nodes) {
      cudaGraphNodeType type = cudaGraphNodeTypeKernel;
      TD_RETURN_IF_ERROR(CudaStatus(cudaGraphNodeGetType(node, &type)));
      if (type == cudaGraphNodeTypeMemAlloc) {
        TD_RETURN_IF_ERROR(
            CudaStatus(cudaGraphMemAllocNodeGetParams(node, &blocks.emplace_back())));
      }
      if (type == cudaGraphNodeTypeMemcpy) copies.push_back(node);
      if (type == cudaGraphNodeTypeHost) TD_RETURN_IF_ERROR(PostponeCleanUp(node));
    }
    for (cudaGraphNode_t copy : copies) TD_RETURN_IF_ERROR(CheckRepeatableCopy(copy, blocks));
    allocates_ = !blocks.empty();
    TD_RETURN_IF_ERROR(reserved_.GrowBy(BytesCoveredBy(std::move(blocks))));
    TD_ASSIGN_OR_RETURN(graph_, Instantiate(graph));
    return absl::OkStatus();
  }

  // ONNX Runtime ends a run with a call on the host, which frees the pinned memory that the run's
  // copies read. The graph needs that memory for as long as it lasts.
  absl::Status PostponeCleanUp(cudaGraphNode_t node) {
    size_t later = 0;
    TD_RETURN_IF_ERROR(CudaStatus(cudaGraphNodeGetDependentNodes(node, nullptr, nullptr, &later)));
    if (later > 0) return absl::AbortedError("it calls the CPU as it runs");
    cudaHostNodeParams call = {};
    TD_RETURN_IF_ERROR(CudaStatus(cudaGraphHostNodeGetParams(node, &call)));
    clean_up_.push_back(call);
    return CudaStatus(cudaGraphDestroyNode(node));
  }

  Device& device_;
  Session& session_;
  const SessionStream& stream_;
  Reservation reserved_;
  bool allocates_ = false;
  std::vector<std::shared_ptr<void>> memory_;
  std::vector<TensorView> inputs_;  // The graph has these addresses.
  std::vector<TensorView> outputs_;
  std::vector<cudaHostNodeParams> clean_up_;
  std::chrono::nanoseconds run_time_ = std::chrono::nanoseconds::max();
  kernels::CudaGraphExec graph_;
  Mutex mutex_;  // Keeps concurrent runs from interleaving on the stream.
  kernels::CudaEvent event_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<SessionGraph>> SessionGraph::Record(
    Device& device, Session& session, std::span<const TensorSpec> inputs,
    std::span<const TensorSpec> outputs) {
  auto graph = std::make_unique<CudaSessionGraph>(device, session);
  TD_RETURN_IF_ERROR(graph->Record(inputs, outputs));
  return graph;
}

}  // namespace tensord::engine
