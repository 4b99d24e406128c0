// The floor under any op: the median time to start an empty kernel and wait for it.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace {

__global__ void Nothing() {}

void Check(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "%s\n", cudaGetErrorString(error));
  std::exit(1);
}

template <typename Start>
double MedianMicros(cudaStream_t stream, const Start& start) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> micros(20'000);
  for (double& taken : micros) {
    const auto before = Clock::now();
    start();
    cudaStreamSynchronize(stream);
    taken = std::chrono::duration<double, std::micro>(Clock::now() - before).count();
    Check(cudaGetLastError());
  }
  std::sort(micros.begin(), micros.end());
  return micros[micros.size() / 2];
}

}  // namespace

int main() {
  cudaStream_t stream = nullptr;
  Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  const auto launch = [&] { Nothing<<<1, 1, 0, stream>>>(); };
  std::printf("One launch and its wait: %.1f microseconds\n", MedianMicros(stream, launch));

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  Check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  launch();
  Check(cudaStreamEndCapture(stream, &graph));
  Check(cudaGraphInstantiate(&executable, graph));
  std::printf("The same as a graph: %.1f microseconds\n",
              MedianMicros(stream, [&] { cudaGraphLaunch(executable, stream); }));
}
