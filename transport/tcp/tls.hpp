#pragma once

#include "transport/secret.hpp"
#include "transport/tcp/byte_stream.hpp"

#include <memory>

struct ssl_ctx_st;

namespace antiphon {

/// TLS 1.3 between the ranks of a job. Each pair has a key of its own, derived from the job's
/// secret, so there are no certificates; an ephemeral exchange adds forward secrecy.
class Tls {
 public:
  /// Throws `Error`.
  Tls(int rank, Secret secret);

  /// The stream to `peer`, inside `socket`. Throws `Error`.
  [[nodiscard]] std::unique_ptr<ByteStream> secure(Descriptor socket, int peer) const;

 private:
  int rank_;
  Secret secret_;
  std::unique_ptr<ssl_ctx_st, void (*)(ssl_ctx_st*)> context_;
};

}  // namespace antiphon
