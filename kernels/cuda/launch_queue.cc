#include "tensord/kernels/cuda/launch_queue.h"

#include "tensord/kernels/cuda_status.h"

namespace tensord::kernels {
namespace {

constexpr size_t kLongestChain = 8;
constexpr size_t kMostKeys = 256;
// Updating a graph costs about 2 microseconds. Repeated calls usually cycle through a few sets of
// addresses, because a result is freed only once the next one exists, so each set gets a graph.
constexpr size_t kGraphsPerKey = 4;

// A launch as the CUDA runtime takes it. It points into the launch.
class NodeParameters {
 public:
  explicit NodeParameters(const KernelLaunch& launch) {
    for (const int offset : launch.offsets) {
      arguments_.push_back(const_cast<char*>(launch.arguments.data()) + offset);
    }
    parameters_ = {.func = const_cast<void*>(launch.kernel),
                   .gridDim = {launch.blocks[0], launch.blocks[1], launch.blocks[2]},
                   .blockDim = {launch.threads[0], launch.threads[1], launch.threads[2]},
                   .sharedMemBytes = launch.shared_bytes,
                   .kernelParams = arguments_.data(),
                   .extra = nullptr};
  }
  NodeParameters(const NodeParameters&) = delete;
  NodeParameters& operator=(const NodeParameters&) = delete;

  const cudaKernelNodeParams* get() const { return &parameters_; }

 private:
  absl::InlinedVector<void*, 8> arguments_;
  cudaKernelNodeParams parameters_;
};

}  // namespace

absl::Status LaunchNow(cudaStream_t stream, const KernelLaunch& launch) {
  const NodeParameters parameters(launch);
  const cudaKernelNodeParams& node = *parameters.get();
  cudaLaunchAttribute early = {};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {node.gridDim, node.blockDim, node.sharedMemBytes,
                                     stream,       &early,        launch.early ? 1U : 0U};
  return CudaStatus(cudaLaunchKernelExC(&config, node.func, node.kernelParams));
}

absl::Status LaunchQueue::Graph::Build(std::span<const KernelLaunch> chain) {
  cudaGraph_t created = nullptr;
  TD_RETURN_IF_ERROR(CudaStatus(cudaGraphCreate(&created, 0)));
  source.reset(created);
  nodes.resize(chain.size());
  for (size_t i = 0; i < chain.size(); ++i) {
    TD_RETURN_IF_ERROR(CudaStatus(
        cudaGraphAddKernelNode(&nodes[i], created, nullptr, 0, NodeParameters(chain[i]).get())));
    if (i == 0) continue;
    cudaGraphEdgeData edge = {};
    if (chain[i].early) {
      edge.from_port = cudaGraphKernelNodePortProgrammatic;
      edge.type = cudaGraphDependencyTypeProgrammatic;
    }
    TD_RETURN_IF_ERROR(
        CudaStatus(cudaGraphAddDependencies(created, &nodes[i - 1], &nodes[i], &edge, 1)));
  }
  TD_ASSIGN_OR_RETURN(executable, Instantiate(source));
  launches.assign(chain.begin(), chain.end());
  return absl::OkStatus();
}

absl::Status LaunchQueue::Graph::Update(std::span<const KernelLaunch> chain) {
  for (size_t i = 0; i < chain.size(); ++i) {
    if (chain[i] == launches[i]) continue;
    TD_RETURN_IF_ERROR(CudaStatus(cudaGraphExecKernelNodeSetParams(
        executable.get(), nodes[i], NodeParameters(chain[i]).get())));
    launches[i] = chain[i];
  }
  return absl::OkStatus();
}

absl::Status LaunchQueue::Add(const KernelLaunch& launch) {
  const MutexLock lock(mutex_);
  if (pending_.size() == kLongestChain) StartPending();
  if (failure_.ok()) pending_.push_back(launch);
  return failure_;
}

void LaunchQueue::Flush() {
  const MutexLock lock(mutex_);
  StartPending();
}

void LaunchQueue::SetStream(cudaStream_t stream) {
  const MutexLock lock(mutex_);
  stream_ = stream;
}

absl::Status LaunchQueue::Finish() {
  const MutexLock lock(mutex_);
  StartPending();
  return std::exchange(failure_, absl::OkStatus());
}

void LaunchQueue::StartPending() {
  if (pending_.empty()) return;
  if (cudaGraphExec_t graph = GraphOfPending()) {
    failure_ = CudaStatus(cudaGraphLaunch(graph, stream_));
  } else {
    for (const KernelLaunch& launch : pending_) {
      if (failure_.ok()) failure_ = LaunchNow(stream_, launch);
    }
  }
  pending_.clear();
}

cudaGraphExec_t LaunchQueue::GraphOfPending() {
  Key key;
  for (const KernelLaunch& launch : pending_) key.emplace_back(launch.kernel, launch.early);
  if (graphs_.size() == kMostKeys && !graphs_.contains(key)) graphs_.clear();
  std::list<Graph>& graphs = graphs_[std::move(key)];
  auto graph = std::ranges::find(graphs, pending_, &Graph::launches);
  if (graph == graphs.end()) {
    const bool has_room = graphs.size() < kGraphsPerKey;
    if (has_room) graphs.emplace_back();
    graph = std::prev(graphs.end());
    if (!(has_room ? graph->Build(pending_) : graph->Update(pending_)).ok()) {
      graphs.pop_back();
      return nullptr;
    }
  }
  graphs.splice(graphs.begin(), graphs, graph);
  return graph->executable.get();
}

}  // namespace tensord::kernels
