#include "transport/tcp/tls.hpp"

#include <fmt/format.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <cerrno>

namespace antiphon {

namespace {

constexpr std::string_view key_identity = "antiphon";
/// How much is encrypted at a time, and read ahead: several TLS records for each system call.
constexpr std::size_t batch_bytes = 128 * kibibyte;
constexpr std::size_t ciphertext_bytes = batch_bytes + kibibyte;
constexpr std::size_t max_joined_bytes = 8 * kibibyte;

void check_openssl(bool succeeded) {
  if (!succeeded) {
    const char* const reason = ERR_reason_error_string(ERR_get_error());
    throw Error(ErrorCode::system, "",
                fmt::format("OpenSSL could not set up TLS: {}",
                            reason != nullptr ? reason : "out of memory"));
  }
}

/// OpenSSL writes into memory, which this class then sends. So a frame's header and body leave in
/// one system call, and a closed connection raises no SIGPIPE.
class TlsStream final : public ByteStream {
 public:
  TlsStream(Descriptor connection, SSL_CTX* context, const std::string& key, bool is_client,
            std::size_t bytes_per_key)
      : ByteStream(std::move(connection)),
        ssl_(SSL_new(context), SSL_free),
        key_(SSL_SESSION_new(), SSL_SESSION_free),
        bytes_per_key_(bytes_per_key) {
    check_openssl(ssl_ && key_);
    add_read_buffer();
    add_write_buffer();
    constexpr std::array<unsigned char, 2> aes_128_gcm_sha256{0x13, 0x01};
    const SSL_CIPHER* const cipher = SSL_CIPHER_find(ssl_.get(), aes_128_gcm_sha256.data());
    check_openssl(cipher != nullptr && BIO_socket_nbio(socket(), 1) == 1 &&
                  SSL_set_app_data(ssl_.get(), key_.get()) == 1 &&
                  SSL_SESSION_set1_master_key(key_.get(),
                                              reinterpret_cast<const unsigned char*>(key.data()),
                                              key.size()) == 1 &&
                  SSL_SESSION_set_cipher(key_.get(), cipher) == 1 &&
                  SSL_SESSION_set_protocol_version(key_.get(), TLS1_3_VERSION) == 1);
    if (is_client) {
      SSL_set_verify(ssl_.get(), SSL_VERIFY_PEER, nullptr);  // No certificate is trusted.
      SSL_set_connect_state(ssl_.get());
    } else {
      SSL_set_accept_state(ssl_.get());
    }
  }

  /// OpenSSL's callbacks for a pre-shared key.
  static int find_key(SSL* ssl, const unsigned char* /*identity*/, std::size_t /*size*/,
                      SSL_SESSION** key) {
    *key = SSL_SESSION_dup(static_cast<SSL_SESSION*>(SSL_get_app_data(ssl)));
    return *key != nullptr ? 1 : 0;
  }
  static int offer_key(SSL* ssl, const EVP_MD* /*digest*/, const unsigned char** identity,
                       std::size_t* size, SSL_SESSION** key) {
    *identity = reinterpret_cast<const unsigned char*>(key_identity.data());
    *size = key_identity.size();
    return find_key(ssl, *identity, *size, key);
  }

  bool establish() noexcept override {
    if (!established_ && !ended_) {
      ERR_clear_error();
      const int result = SSL_do_handshake(ssl_.get());
      // A server that presents a certificate instead of using the key is not a rank.
      established_ = result == 1 && SSL_session_reused(ssl_.get()) == 1;
      if (!established_) {
        record_error(result);
      }
      send_ciphertext();
    }
    return established_;
  }

  Outcome read(std::array<MutableBytes, 2> buffers) noexcept override {
    std::size_t total = 0;
    ERR_clear_error();
    for (MutableBytes destination : buffers) {
      for (std::size_t bytes = 0; !destination.empty();
           destination = destination.subspan(bytes), total += bytes) {
        if (!established_ || ended_ || !decrypt(destination, bytes)) {
          return {total, !ended_, total == 0 ? error_ : 0};
        }
        // The caller should see these bytes before the next system call.
        if (SSL_pending(ssl_.get()) == 0 && BIO_ctrl_pending(SSL_get_rbio(ssl_.get())) == 0) {
          return {total + bytes};
        }
      }
    }
    return {total};
  }

  Outcome write(std::array<Bytes, 2> pieces) noexcept override {
    std::size_t total = 0;
    ERR_clear_error();
    Outcome sent = send_ciphertext();
    // For a small frame, a second record would cost more than this copy.
    std::array<std::byte, max_joined_bytes> joined;  // NOLINT(*-member-init)
    if (const std::size_t bytes = pieces[0].size() + pieces[1].size(); bytes <= joined.size()) {
      std::ranges::copy(pieces[1], std::ranges::copy(pieces[0], joined.begin()).out);
      pieces = {std::span(joined).first(bytes), {}};
    }
    while (flushed() && sent.error == 0 && !(pieces[0].empty() && pieces[1].empty())) {
      for (Bytes& piece : pieces) {
        const Bytes batch = piece.first(std::min(piece.size(), batch_bytes));
        if (!batch.empty() && !encrypt(batch)) {
          ERR_clear_error();
          return {total, false, EPROTO};
        }
        total += batch.size();
        if (piece = piece.subspan(batch.size()); !piece.empty()) {
          break;
        }
      }
      sent = send_ciphertext();
    }
    return {total, !flushed(), sent.error};
  }

  [[nodiscard]] bool flushed() const noexcept override { return !has_unsent_; }

  void shut_down() noexcept override {
    ByteStream::shut_down();
    has_unsent_ = false;
    BIO_reset(SSL_get_wbio(ssl_.get()));
  }

 private:
  /// Buffers reads, because OpenSSL's read-ahead moves the rest of its buffer after each record.
  void add_read_buffer() {
    BIO* const buffer = BIO_new(BIO_f_buffer());
    SSL_set0_rbio(ssl_.get(), buffer);
    check_openssl(buffer != nullptr && BIO_set_read_buffer_size(buffer, batch_bytes) == 1 &&
                  BIO_next(BIO_push(buffer, BIO_new_socket(socket(), BIO_NOCLOSE))) != nullptr);
  }

  /// A pair of BIOs, since its buffer can be sent without a copy.
  void add_write_buffer() {
    BIO* writing_end = nullptr;
    BIO* reading_end = nullptr;
    check_openssl(BIO_new_bio_pair(&writing_end, ciphertext_bytes, &reading_end, 1) == 1);
    SSL_set0_wbio(ssl_.get(), writing_end);
    ciphertext_.reset(reading_end);
  }

  bool encrypt(Bytes batch) noexcept {
    // OpenSSL never updates a key by itself. The peer follows an update without having to answer.
    if (bytes_under_key_ >= bytes_per_key_) {
      bytes_under_key_ = 0;
      if (SSL_key_update(ssl_.get(), SSL_KEY_UPDATE_NOT_REQUESTED) != 1) {
        return false;
      }
    }
    bytes_under_key_ += batch.size();
    std::size_t bytes = 0;
    return SSL_write_ex(ssl_.get(), batch.data(), batch.size(), &bytes) == 1;
  }

  bool decrypt(MutableBytes destination, std::size_t& bytes) noexcept {
    const int result = SSL_read_ex(ssl_.get(), destination.data(), destination.size(), &bytes);
    if (result != 1) {
      record_error(result);
    }
    return result == 1;
  }

  void record_error(int result) noexcept {
    const int system_error = errno;
    const int reason = SSL_get_error(ssl_.get(), result);
    ended_ = reason != SSL_ERROR_WANT_READ;
    error_ = reason == SSL_ERROR_WANT_READ || reason == SSL_ERROR_ZERO_RETURN ? 0
             : reason == SSL_ERROR_SYSCALL                                    ? system_error
                                                                              : EPROTO;
    ERR_clear_error();
  }

  Outcome send_ciphertext() noexcept {
    Outcome outcome;
    for (char* data = nullptr; outcome.error == 0 && !outcome.blocked;) {
      const int bytes = BIO_nread0(ciphertext_.get(), &data);
      if (bytes <= 0) {
        break;
      }
      outcome =
          ByteStream::write({std::as_bytes(std::span(data, static_cast<std::size_t>(bytes))), {}});
      BIO_nread(ciphertext_.get(), &data, static_cast<int>(outcome.bytes));
    }
    has_unsent_ = BIO_ctrl_pending(ciphertext_.get()) > 0;
    return outcome;
  }

  std::unique_ptr<SSL, void (*)(SSL*)> ssl_;
  std::unique_ptr<SSL_SESSION, void (*)(SSL_SESSION*)> key_;
  std::size_t bytes_per_key_;
  std::size_t bytes_under_key_ = 0;
  std::unique_ptr<BIO, int (*)(BIO*)> ciphertext_{nullptr, BIO_free};
  bool has_unsent_ = false;
  bool established_ = false;
  bool ended_ = false;
  int error_ = 0;
};

}  // namespace

Tls::Tls(PeerId self, Secret secret, std::size_t bytes_per_key)
    : self_(self),
      secret_(std::move(secret)),
      bytes_per_key_(bytes_per_key),
      context_(SSL_CTX_new(TLS_method()), SSL_CTX_free) {
  SSL_CTX* const context = context_.get();
  check_openssl(context != nullptr && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) == 1 &&
                SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") == 1 &&
                SSL_CTX_set_num_tickets(context, 0) == 1);
  SSL_CTX_set_psk_use_session_callback(context, TlsStream::offer_key);
  SSL_CTX_set_psk_find_session_callback(context, TlsStream::find_key);

  // Truncation is detected by the absence of the link's own final frame.
  SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
}

std::unique_ptr<ByteStream> Tls::secure(Descriptor socket, PeerId peer) const {
  const std::string key = secret_.prove(
      fmt::format("tls between {} and {}", std::min(self_, peer), std::max(self_, peer)));
  return std::make_unique<TlsStream>(std::move(socket), context_.get(), key, self_ < peer,
                                     bytes_per_key_);
}

}  // namespace antiphon
