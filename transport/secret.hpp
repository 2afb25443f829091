#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace antiphon {

/// The size of a token, and of a proof.
inline constexpr std::size_t token_bytes = 32;

/// Cryptographically random bytes, `token_bytes` of them.
[[nodiscard]] std::string random_token();

/// A cryptographically random number.
[[nodiscard]] std::uint64_t random_number();

/// A key that only the ranks of a job know.
class Secret {
 public:
  Secret() = default;
  explicit Secret(std::string key) noexcept : key_(std::move(key)) {}

  /// The HMAC-SHA256 of `statement`. Computing it needs the key, and does not reveal the key.
  [[nodiscard]] std::string prove(std::string_view statement) const;
  /// Checks a result of `prove`, in constant time.
  [[nodiscard]] bool verifies(std::string_view statement, std::string_view proof) const;

 private:
  std::string key_;
};

/// What one end of a TCP connection requires of the other.
struct Credentials {
  Secret secret;
  /// Whether the other end must also be a process of this user, on this host.
  bool same_user_only = false;
};

}  // namespace antiphon
