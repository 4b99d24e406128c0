#include "tensord/server/http/exchange.h"

#include "tensord/kernels/device_loss.h"
#include "tensord/server/http/browser_guard.h"
#include "tensord/server/http/form.h"

namespace tensord::server {

HttpSite::HttpSite(Routes all, Admission& rules, engine::HostBudget& request_memory)
    : routes(std::move(all)),
      admission(rules),
      unproven_memory(request_memory, 0.125, "forms whose key is still to come") {
  for (const Route& route : routes) {
    Recorded& entry = recorded[&route];
    entry.method = {absl::StrCat(route.verb, " ", route.pattern), Method::kUnary, route.access};
    entry.record = admission.RecorderFor(entry.method);
  }
}

Exchange::Exchange(HttpSite& site, HttpRequest request, Caller caller)
    : site_(site), request_(std::move(request)), caller_(std::move(caller)) {}

std::optional<HttpResponse> Exchange::Admit(int64_t body_bytes) {
  std::variant<const Route*, HttpResponse> found = FindRoute(site_.routes, request_);
  if (const auto* route = std::get_if<const Route*>(&found)) route_ = *route;
  absl::Status status = CheckSameOrigin(request_);
  if (site_.needs_loopback_host) status.Update(CheckLoopbackHost(request_));
  if (!status.ok()) return HttpResponse::OfError(status);
  if (route_ == nullptr) return std::get<HttpResponse>(std::move(found));

  const std::optional<std::string> authorization = request_.Header("authorization");
  status = Enter(authorization);
  awaits_key_ = absl::IsUnauthenticated(status) && !authorization && route_->takes_key_in_form &&
                HoldsForm(request_);
  if (awaits_key_) {
    charge_.emplace(&site_.unproven_memory);
  } else if (!status.ok()) {
    return HttpResponse::OfError(status);
  }
  if (const std::string encoding = request_.Header("content-encoding").value_or("identity");
      encoding != "identity") {
    return HttpResponse::OfError(
        Invalid("expected a body that is not compressed, got ", Quoted(encoding)), 415);
  }
  announced_bytes_ = body_bytes;
  return CheckLength(body_bytes);
}

std::optional<HttpResponse> Exchange::CheckLength(int64_t bytes) const {
  const int64_t most = std::min(route_->max_body_bytes, charge_->budget()->limit());
  if (bytes <= most) return std::nullopt;
  return HttpResponse::OfError(
      absl::ResourceExhaustedError(
          absl::StrCat("expected a body of at most ", BytesText(most), ", got ", bytes, " bytes")),
      413);
}

std::optional<HttpResponse> Exchange::AddToBody(std::string_view part) {
  std::string& body = request_.body;
  const int64_t needed = std::ssize(body) + std::ssize(part);
  std::optional<HttpResponse> refusal = CheckLength(needed);
  // A client holds memory in proportion to what it has sent, not to what it has announced.
  if (const int64_t held = charge_->bytes(); !refusal && needed > held) {
    const int64_t wanted = std::min(8 * needed, std::max(announced_bytes_, 2 * needed));
    const int64_t room = needed <= announced_bytes_ ? std::min(wanted, announced_bytes_) : wanted;
    if (const absl::Status status = charge_->Add(room - held, "the body"); status.ok()) {
      body.reserve(room);
    } else {
      refusal = HttpResponse::OfError(status);
    }
  }
  if (refusal) {
    std::string().swap(body);
    charge_->Resize(0);
  } else {
    body.append(part);
  }
  return refusal;
}

absl::Status Exchange::Enter(const std::optional<std::string>& authorization) {
  const auto is_encrypted = [this] { return site_.is_encrypted; };
  TD_RETURN_IF_ERROR(site_.admission.Admit(
      {site_.recorded.at(route_).method, caller_.origin, authorization, is_encrypted}, pass_));
  caller_.origin.charge = &charge_.emplace(&pass_.memory());
  return absl::OkStatus();
}

absl::Status Exchange::EnterWithFormKey() {
  std::optional<std::string> authorization;
  for (const FormField& field : ReadForm(request_).value_or(std::vector<FormField>())) {
    if (field.name == "api_key" && !field.value.empty())
      authorization = std::string("Bearer ").append(field.value);
  }
  const int64_t held = charge_->bytes();
  TD_RETURN_IF_ERROR(Enter(authorization));
  charge_->Resize(held);
  return absl::OkStatus();
}

HttpResponse Exchange::Answer() {
  const auto answer = [&]() -> absl::StatusOr<HttpResponse> {
    if (awaits_key_) TD_RETURN_IF_ERROR(EnterWithFormKey());
    if (!is_quick()) TD_RETURN_IF_ERROR(kernels::DeviceHealth());
    return route_->handler(caller_, request_);
  };
  try {
    absl::StatusOr<HttpResponse> response = answer();
    return response.ok() ? *std::move(response) : HttpResponse::OfError(response.status());
  } catch (const std::bad_alloc&) {
    return HttpResponse::OfError(absl::ResourceExhaustedError("the host is out of memory"));
  }
}

void Exchange::Record(const HttpResponse& response, absl::FunctionRef<std::string()> peer) {
  std::string().swap(request_.body);
  if (charge_) charge_->Resize(std::ssize(response.body));
  if (route_ != nullptr)
    site_.recorded.at(route_).record(response.status, std::chrono::steady_clock::now() - start_,
                                     peer);
}

}  // namespace tensord::server
