#include "actors/api/rpc/service_settings.hpp"

#include "actors/api/arguments.hpp"
#include "actors/protocol/rpc.hpp"
#include "runtime/system/text.hpp"

namespace antiphon {

ServiceConfig make_service_config(detail::RuntimeState& runtime,
                                  const std::optional<std::string>& secret) {
  runtime.check_process();
  const BootstrapSettings& job = runtime.joins().bootstrap();
  const std::string key =
      secret ? std::string(trimmed(*secret)) : environment("ANTIPHON_SERVICE_SECRET").value_or("");
  if (!key.empty() && key == job.secret) {
    refuse_argument(
        "the service's secret (ANTIPHON_SERVICE_SECRET or `secret`) is also the job's, so its "
        "clients could join the job; choose another");
  }
  const Settings& settings = runtime.settings();
  return {.protocol = protocol_version,
          .credentials = {Secret("service " + key), key.empty() && !job.insecure},
          .has_secret = !key.empty(),
          .uses_shared_memory = settings.transport != TransportKind::tcp,
          .tls = settings.tls,
          .limits = {settings.backlog_bytes, settings.eager_limit(),
                     settings.heartbeat_timeout.length()},
          .host = HostId::of_this_process()};
}

void move_to_service_context(Operation& operation) noexcept {
  operation.context = operation.base_context = service_context;
}

}  // namespace antiphon
