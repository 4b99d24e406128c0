#pragma once

#include "tensord/server/api/admission.h"
#include "tensord/server/http/routes.h"

namespace tensord::server {

// What all the requests of a port share. Thread-safe.
struct HttpSite {
  struct Recorded {
    Method method;
    Admission::Recorder record;
  };

  HttpSite(Routes all, Admission& rules, engine::HostBudget& request_memory);

  const Routes routes;
  Admission& admission;
  std::map<const Route*, Recorded> recorded;
  // The budget for bodies that must be read before their token can be checked, because it is a form
  // field. It limits the memory that unauthenticated clients can hold.
  engine::HostBudget unproven_memory;
  bool is_encrypted = false;
  bool needs_loopback_host = false;
};

// One request, from its headers to its response. One thread at a time.
class Exchange {
 public:
  // `request` has no body yet.
  Exchange(HttpSite& site, HttpRequest request, Caller caller);

  // These two give the response if the request is refused. `body_bytes` is what the headers
  // announce.
  std::optional<HttpResponse> Admit(int64_t body_bytes);
  std::optional<HttpResponse> AddToBody(std::string_view part);

  // Whether Answer() is quick, and never blocks.
  bool is_quick() const { return route_->access == Method::kHealth; }
  HttpResponse Answer();
  // Records the response in the metrics and the log, and charges the caller for its memory.
  void Record(const HttpResponse& response, absl::FunctionRef<std::string()> peer);

 private:
  absl::Status Enter(const std::optional<std::string>& authorization);
  absl::Status EnterWithFormKey();
  std::optional<HttpResponse> CheckLength(int64_t bytes) const;

  HttpSite& site_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  Admission::Pass pass_;
  std::optional<engine::Charge> charge_;
  HttpRequest request_;
  Caller caller_;
  const Route* route_ = nullptr;
  int64_t announced_bytes_ = 0;
  bool awaits_key_ = false;
};

}  // namespace tensord::server
