// The floor under any op: the median time to launch an empty kernel and wait for it.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>

__global__ void Nothing() {}

int main() {
  using Clock = std::chrono::steady_clock;
  cudaStream_t stream = nullptr;
  cudaError_t error = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  std::vector<double> micros;
  while (error == cudaSuccess && micros.size() < 20'000) {
    const auto start = Clock::now();
    Nothing<<<1, 1, 0, stream>>>();
    cudaStreamSynchronize(stream);
    micros.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
    error = cudaGetLastError();
  }
  if (error != cudaSuccess) {
    std::fprintf(stderr, "%s\n", cudaGetErrorString(error));
    return 1;
  }
  std::sort(micros.begin(), micros.end());
  std::printf("One launch and its wait: %.1f microseconds\n", micros[micros.size() / 2]);
}
