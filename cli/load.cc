#include "tensord/cli/load.h"

#include <algorithm>
#include <mutex>
#include <thread>

namespace tensord::cli {

absl::StatusOr<LoadResult> RunLoad(const std::string& address, int callers,
                                   std::chrono::nanoseconds duration,
                                   const std::function<absl::Status(const Client&)>& call) {
  using Clock = std::chrono::steady_clock;
  std::vector<Client> clients;
  for (int i = 0; i < callers; ++i) TD_RETURN_IF_ERROR(call(clients.emplace_back(address)));

  LoadResult result;
  std::vector<float> latencies;
  std::mutex mutex;
  const Clock::time_point start = Clock::now();
  const auto loop = [&](const Client& client) {
    Clock::time_point sent = Clock::now();
    do {
      const absl::Status status = call(client);
      const std::chrono::duration<float, std::micro> latency = Clock::now() - sent;
      const std::lock_guard lock(mutex);
      ++result.requests;
      result.first_error.Update(status);
      if (status.ok()) latencies.push_back(latency.count());
      sent = Clock::now();
    } while (sent - start < duration);
  };
  std::vector<std::thread> threads;
  threads.reserve(callers);
  for (const Client& client : clients) threads.emplace_back(loop, std::cref(client));
  for (std::thread& thread : threads) thread.join();

  const std::chrono::duration<double> elapsed = Clock::now() - start;
  result.errors = result.requests - std::ssize(latencies);
  result.requests_per_second = static_cast<double>(latencies.size()) / elapsed.count();
  if (latencies.empty()) return result;
  std::sort(latencies.begin(), latencies.end());
  result.p50_us = latencies[latencies.size() / 2];
  result.p99_us = latencies[latencies.size() * 99 / 100];
  return result;
}

}  // namespace tensord::cli
