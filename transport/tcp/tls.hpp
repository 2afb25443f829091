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
  /// AES-GCM is safe for about 360 GiB, or 2^24 full records, under one key (RFC 8446, 5.5). A
  /// renewal is one short record, so the limit can be far lower.
  static constexpr std::size_t default_bytes_per_key = 1024 * mebibyte;

  /// Each end renews its sending key after `bytes_per_key`. Throws `Error`.
  Tls(int rank, Secret secret, std::size_t bytes_per_key = default_bytes_per_key);

  /// The stream to `peer`, inside `socket`. Throws `Error`.
  [[nodiscard]] std::unique_ptr<ByteStream> secure(Descriptor socket, int peer) const;

 private:
  int rank_;
  Secret secret_;
  std::size_t bytes_per_key_;
  std::unique_ptr<ssl_ctx_st, void (*)(ssl_ctx_st*)> context_;
};

}  // namespace antiphon
