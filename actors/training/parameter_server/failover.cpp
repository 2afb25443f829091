// How the two replicas of a shard choose their roles.
//
// A backup keeps one fetch in flight, which the primary answers with changes or as a heartbeat.
// Whenever there is no such stream, each replica probes the other, and acts on the result:
//
//   this replica   partner is primary    partner is not primary     partner is unreachable
//   primary        the lower steps down  waits for its fetch        continues alone
//   backup         copies the shard      the higher is the primary  becomes the primary
//   starting       copies the shard      the higher is the primary  waits
//
// A primary holds its acknowledgements from when it loses its backup until it continues alone. So a
// primary that was frozen learns of its successor before it acknowledges anything. Two replicas
// cannot tell a partition from a death: if workers reach both sides of one, both accept pushes, and
// those of the replica that steps down afterwards are counted as lost.

#include "actors/training/parameter_server/layout.hpp"
#include "actors/training/parameter_server/shard_server.hpp"
#include "transport/secret.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace antiphon::ps::internal {

// Half of the failover timeout is for noticing the silence, and half is for the probe.
Timeout ShardServer::silence() const noexcept { return options_.failover_timeout.length() / 2; }

ShardServer::ReplicaStatus ShardServer::replica_status() {
  const std::uint64_t is_first = options_.replica == 0 ? 1 : 0;
  if (primary_) {
    return {1, {primary_->log().acknowledged(), epoch_, is_first}, epoch_};
  }
  return {0, {shard_->updates, is_ready_ ? 1U : 0U, is_first}, epoch_};
}

rpc::Reply ShardServer::on_probe(const rpc::Request& request) {
  const auto partner = request.value<ProbeRequest>();
  if (partner.shard != options_.shard || partner.replica == options_.replica) {
    fail(ErrorCode::mismatch,
         fmt::format("the partner of replica {} of shard {} is replica {} of shard {}",
                     partner.replica, partner.shard, options_.replica, options_.shard));
  }
  if (const std::string layout = RecordReader(request.part<std::byte>(1)).read_text();
      layout != layout_text_) {
    fail(ErrorCode::mismatch, "the two replicas have different tables or settings: " +
                                  describe_difference(layout, layout_text_));
  }
  return rpc::Reply(replica_status());
}

Future<rpc::Reply> ShardServer::on_fetch(const rpc::Request& request) {
  const auto fetched = request.value<FetchRequest>();
  if (!primary_ || fetched.layout != layout_) {
    fail(not_primary, "the server is not the primary");
  }
  return primary_->log().fetch(fetched, request.peer().id, timer_.now());
}

void ShardServer::check_partner(TimePoint now) {
  if (primary_) {
    ReplicationLog& log = primary_->log();
    log.check_backup(now, silence());
    if (log.has_backup() || (log.is_alone() && now < next_probe_)) {
      return;
    }
  }
  if (!is_calling_partner_ && (primary_ || !is_draining_)) {
    next_probe_ = silence().after(now);
    probe(/*is_repeat=*/false);
  }
}

void ShardServer::probe(bool is_repeat) {
  const auto request =
      std::make_shared<ProbeRequest>(ProbeRequest{options_.shard, options_.replica});
  const auto layout = std::make_shared<Record>(RecordWriter().add_text(layout_text_).take());
  const auto status = std::make_shared<ReplicaStatus>();
  const CallOptions limits{.timeout = silence(), .stop_token = stop_.get_token()};
  when_done(partner_->call_into(*status, method::probe, parts(*request, *layout), limits),
            [this, request, layout, status, is_repeat](const Result<Status>& result) {
              is_calling_partner_ = false;
              if (result) {
                has_reported_partner_ = false;
                return on_partner_status(*status);
              }
              const Error& error = result.error();
              // The first failure may be that of a connection which broke earlier.
              if (error.code() != ErrorCode::timeout && !is_repeat) {
                return probe(/*is_repeat=*/true);
              }
              on_partner_unreachable();
              if (!is_transient(error.code()) && !std::exchange(has_reported_partner_, true)) {
                fail(error.code(), "cannot replicate: " + error.reason());
              }
            });
  is_calling_partner_ = true;
}

void ShardServer::on_partner_status(const ReplicaStatus& partner) {
  const ReplicaStatus own = replica_status();
  if (partner.is_primary == 0) {
    if (!primary_ && own.priority > partner.priority) {
      epoch_ = std::max(epoch_, partner.epoch);
      become_primary(/*is_alone=*/false);
    }
    return;
  }
  if (primary_) {
    if (primary_->log().has_backup() || own.priority > partner.priority) {
      return;
    }
    primary_->fail_all(Error(not_primary, "ps::Server", "the server is no longer the primary"));
    primary_.reset();
    is_ready_ = false;
  }
  epoch_ = partner.epoch;
  // The old shard stays until the copy is complete, in case the primary dies meanwhile.
  const auto session = std::make_shared<Session>();
  session->request = {.layout = layout_, .session = random_number()};
  session->copy = std::make_shared<Shard>(options_);
  session->loader.emplace(*session->copy);
  fetch(session);
}

void ShardServer::on_partner_unreachable() {
  if (!primary_ && is_ready_) {
    become_primary(/*is_alone=*/true);
  } else if (primary_ && !primary_->log().has_backup()) {
    primary_->log().continue_alone();
  }
}

void ShardServer::become_primary(bool is_alone) {
  primary_.emplace(shard_, is_alone, timer_.now());
  ++epoch_;
  become_ready();
}

void ShardServer::become_ready() {
  is_ready_ = true;
  for (Promise<void>& promise : std::exchange(ready_promises_, {})) {
    promise.set_value();
  }
}

void ShardServer::fetch(const std::shared_ptr<Session>& session) {
  const CallOptions limits{.timeout = silence(), .stop_token = stop_.get_token()};
  when_done(partner_->call(method::fetch, parts(session->request), limits),
            [this, session](const Result<Message>& batch) {
              is_calling_partner_ = false;
              is_following_ = false;
              if (batch && !is_draining_) {
                apply_batch(*session, batch.value());
                ++session->request.batch;
                fetch(session);
                is_following_ = !session->copy;
              }
            });
  is_calling_partner_ = true;
}

void ShardServer::apply_batch(Session& session, const Message& batch) {
  for (std::size_t i = 0; i < batch.parts().size(); ++i) {
    const auto record = batch.part<std::byte>(i);
    if (!session.copy) {
      shard_->replay(record);
    } else if (session.loader->load(record)) {
      session.loader.reset();
      shard_ = std::exchange(session.copy, nullptr);
      saved_version_.reset();
      become_ready();
    }
  }
}

}  // namespace antiphon::ps::internal
