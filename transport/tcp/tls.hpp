#pragma once

#include "transport/peer_id.hpp"
#include "transport/secret.hpp"
#include "transport/tcp/byte_stream.hpp"

#include <memory>

struct ssl_ctx_st;

namespace antiphon {

/// TLS 1.3 between the ranks of a job. Each pair of ranks derives its own key from the job's
/// secret, so there are no certificates. An ephemeral key exchange adds forward secrecy.
class Tls {
 public:
  /// AES-GCM is safe for about 360 GiB, or 2^24 full records, under one key (RFC 8446, 5.5). A key
  /// update costs only one short record, so the limit can be far lower.
  static constexpr std::size_t default_bytes_per_key = 1024 * mebibyte;

  /// Each end renews its sending key after `bytes_per_key`. Throws `Error`.
  Tls(PeerId self, Secret secret, std::size_t bytes_per_key = default_bytes_per_key);

  /// Wraps `socket`, which is connected to `peer`, in a TLS stream. Throws `Error`.
  [[nodiscard]] std::unique_ptr<ByteStream> secure(Descriptor socket, PeerId peer) const;

 private:
  int self_;
  Secret secret_;
  std::size_t bytes_per_key_;
  std::unique_ptr<ssl_ctx_st, void (*)(ssl_ctx_st*)> context_;
};

}  // namespace antiphon
