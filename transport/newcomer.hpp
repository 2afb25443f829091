#pragma once

#include <antiphon/error.hpp>

#include "runtime/kernels/bytes.hpp"
#include "transport/contact.hpp"

namespace antiphon {

/// A process that waits at one of this rank's listeners to be admitted. No method blocks.
///
/// If this object is destroyed without an answer, the newcomer is disconnected. It then tries again
/// under a new name.
class Newcomer {
 public:
  explicit Newcomer(const Contact& contact) noexcept : contact_(contact) {}
  virtual ~Newcomer() = default;

  [[nodiscard]] const Contact& contact() const noexcept { return contact_; }

  /// `welcome` describes the newcomer's group.
  virtual void admit(Bytes welcome) = 0;
  /// Makes its `join_job` fail with `error`.
  virtual void refuse(const Error& error) = 0;

 private:
  Contact contact_;
};

}  // namespace antiphon
