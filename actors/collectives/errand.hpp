#pragma once

#include <antiphon/reduce_op.hpp>

#include "actors/offstage.hpp"
#include "runtime/kernels/processor.hpp"

#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

namespace antiphon {

struct Operation;

/// Runs the steps of one operation's custom reduction, one at a time, away from the loop. The
/// function sees copies in host memory, so it holds up no link however long it takes, and its data
/// is aligned.
class Errand {
 public:
  Errand(Offstage& offstage, std::shared_ptr<const detail::CustomReduction> reduction) noexcept
      : offstage_(offstage), reduction_(std::move(reduction)) {}

  void load(const Processor& processor, Bytes left, Bytes right);
  /// Combines what was loaded, and then wakes `job`. `operation` is the one that it belongs to.
  void start(std::shared_ptr<Operation> operation, std::weak_ptr<Job> job);
  /// The combination, once it is there. Throws what the function threw.
  [[nodiscard]] std::optional<Bytes> result();
  /// The operation has its answer. The function will not begin again.
  void dismiss();

 private:
  [[nodiscard]] MutableBytes memory_for(const Processor& processor, std::size_t bytes);
  void run(const std::shared_ptr<Operation>& operation);
  [[nodiscard]] std::exception_ptr combine(const detail::CustomReduction& reduction) noexcept;

  Offstage& offstage_;
  Processor::Memory memory_;
  std::vector<Pinned> pinned_;  ///< The last is in use, but a GPU may still be reading the others.
  std::optional<Event> loaded_;
  MutableBytes left_;
  MutableBytes right_;

  std::mutex mutex_;
  std::shared_ptr<const detail::CustomReduction> reduction_;  ///< Null once dismissed.
  bool is_out_ = false;
  std::exception_ptr thrown_;
};

}  // namespace antiphon
