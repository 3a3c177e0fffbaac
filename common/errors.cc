#include "common/errors.h"

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/files.h"
#include "common/text.h"

namespace rankfold {
namespace {

constexpr std::string_view kErrorInfo =
    "type.googleapis.com/google.rpc.ErrorInfo";
constexpr std::string_view kBadRequest =
    "type.googleapis.com/google.rpc.BadRequest";

// The message travels three times in metadata that is capped at 8 KiB.
constexpr size_t kMessageBytes = 1100;

std::string ErrorInfo(std::string_view reason) {
  google::rpc::ErrorInfo info;
  info.set_reason(reason);
  info.set_domain("rankfold");
  return info.SerializeAsString();
}

std::string BoundedMessage(std::string_view message) {
  std::string out;
  for (const std::string_view line : absl::StrSplit(message, '\n')) {
    if (out.size() >= kMessageBytes) break;
    const std::string text = Printable(line, kMessageBytes - out.size());
    absl::StrAppend(&out, out.empty() ? "" : "\n", text);
  }
  return out;
}

}  // namespace

absl::Status Error(absl::StatusCode code, std::string_view reason,
                   std::string_view message) {
  absl::Status status(code, message);
  status.SetPayload(kErrorInfo, absl::Cord(ErrorInfo(reason)));
  return status;
}

std::string ReasonOf(const absl::Status& status) {
  google::rpc::ErrorInfo info;
  const auto payload = status.GetPayload(kErrorInfo);
  if (payload && info.ParseFromString(std::string(*payload))) {
    return info.reason();
  }
  if (IsDiskFull(status)) return kDiskFullReason;
  return absl::StatusCodeToString(status.code());
}

google::rpc::Status ToProto(const absl::Status& status) {
  google::rpc::Status proto;
  if (status.ok()) return proto;
  proto.set_code(static_cast<int>(status.code()));
  proto.set_message(BoundedMessage(status.message()));
  const auto add = [&](std::string_view type, std::string_view value) {
    auto* detail = proto.add_details();
    detail->set_type_url(type);
    detail->set_value(value);
  };
  add(kErrorInfo, ErrorInfo(ReasonOf(status)));
  if (const auto payload = status.GetPayload(kBadRequest)) {
    add(kBadRequest, std::string(*payload));
  }
  return proto;
}

absl::Status FromProto(const google::rpc::Status& proto) {
  absl::Status status(static_cast<absl::StatusCode>(proto.code()),
                      proto.message());
  for (const auto& detail : proto.details()) {
    status.SetPayload(detail.type_url(), absl::Cord(detail.value()));
  }
  return status;
}

void FieldErrors::Add(std::string_view field, std::string_view problem) {
  ++count_;
  const std::string description = Printable(problem, kMessageBytes - 200);
  if (count_ > 1 &&
      request_.ByteSizeLong() + description.size() > kMessageBytes - 100) {
    return;
  }
  auto* violation = request_.add_field_violations();
  violation->set_field(Printable(field, 100));
  violation->set_description(description);
}

absl::Status FieldErrors::ToStatus(std::string_view reason) const {
  if (count_ == 0) return absl::OkStatus();
  std::string message = absl::StrJoin(
      request_.field_violations(), "\n", [](std::string* out, const auto& v) {
        absl::StrAppend(out, v.field(), ": ", v.description());
      });
  if (const int rest = count_ - request_.field_violations_size(); rest > 0) {
    absl::StrAppend(&message, "\nand ", rest, " more");
  }
  absl::Status status =
      Error(absl::StatusCode::kInvalidArgument, reason, message);
  status.SetPayload(kBadRequest, absl::Cord(request_.SerializeAsString()));
  return status;
}

absl::Status FieldError(std::string_view field, std::string_view problem,
                        std::string_view reason) {
  FieldErrors errors;
  errors.Add(field, problem);
  return errors.ToStatus(reason);
}

absl::Status RenameField(const absl::Status& status, std::string_view from,
                         std::string_view to) {
  google::rpc::BadRequest request;
  const auto payload = status.GetPayload(kBadRequest);
  if (from == to || !payload ||
      !request.ParseFromString(std::string(*payload))) {
    return status;
  }
  FieldErrors errors;
  for (const auto& fault : request.field_violations()) {
    errors.Add(fault.field() == from ? to : fault.field(), fault.description());
  }
  return errors.ToStatus(ReasonOf(status));
}

}  // namespace rankfold
