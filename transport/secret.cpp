#include "transport/secret.hpp"

#include <antiphon/error.hpp>

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <cerrno>
#include <cstring>
#include <new>

namespace antiphon {
namespace {

unsigned char* unsigned_data(std::string& text) noexcept {
  return reinterpret_cast<unsigned char*>(text.data());
}

/// Stops OpenSSL from cleaning up at exit, when a runtime may still be running. Must be called
/// before any other use of OpenSSL.
void keep_openssl_at_exit() noexcept { OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr); }

/// Without memory, OpenSSL cannot even record its error, so only `errno` shows that cause.
[[noreturn]] void throw_openssl_error(const char* reason) {
  if (errno == ENOMEM) {
    throw std::bad_alloc();
  }
  throw Error(ErrorCode::system, "", reason);
}

}  // namespace

std::string random_token() {
  keep_openssl_at_exit();
  errno = 0;
  std::string token(token_bytes, '\0');
  if (RAND_bytes(unsigned_data(token), token_bytes) != 1) {
    throw_openssl_error("OpenSSL could not give random bytes");
  }
  return token;
}

std::uint64_t random_number() {
  std::uint64_t number = 0;
  std::memcpy(&number, random_token().data(), sizeof number);
  return number;
}

std::string Secret::prove(std::string_view statement) const {
  keep_openssl_at_exit();
  errno = 0;
  std::string proof(token_bytes, '\0');
  if (HMAC(EVP_sha256(), key_.data(), static_cast<int>(key_.size()),
           reinterpret_cast<const unsigned char*>(statement.data()), statement.size(),
           unsigned_data(proof), nullptr) == nullptr) {
    throw_openssl_error("OpenSSL could not compute HMAC-SHA256");
  }
  return proof;
}

bool Secret::verifies(std::string_view statement, std::string_view proof) const {
  return proof.size() == token_bytes &&
         CRYPTO_memcmp(prove(statement).data(), proof.data(), token_bytes) == 0;
}

}  // namespace antiphon
