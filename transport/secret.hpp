#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

namespace antiphon {

/// The size of a token, and of a proof.
inline constexpr std::size_t token_bytes = 32;

/// Bytes that nobody can guess.
[[nodiscard]] std::string random_token();

/// What the ranks of a job know, and strangers do not.
class Secret {
 public:
  Secret() = default;
  explicit Secret(std::string key) noexcept : key_(std::move(key)) {}

  /// HMAC-SHA256 of `statement`: only who knows the secret can make it, and it reveals nothing.
  [[nodiscard]] std::string prove(std::string_view statement) const;
  /// Takes the same time wherever `proof` is wrong.
  [[nodiscard]] bool verifies(std::string_view statement, std::string_view proof) const;

 private:
  std::string key_;
};

/// What one end of a TCP connection requires of the other.
struct Credentials {
  Secret secret;
  /// The other end must also be a process of this user, on this host.
  bool same_user_only = false;
};

}  // namespace antiphon
