#pragma once

#include "work.hpp"

#include <algorithm>
#include <vector>

namespace antiphon::torch_backend {

/// One work for all the operations that were issued inside torch's coalescing manager.
class CoalescedWork final : public c10d::Work {
 public:
  CoalescedWork(int rank, std::vector<WorkPointer> parts)
      : c10d::Work(rank, c10d::OpType::COALESCED), parts_(std::move(parts)) {}

  bool isCompleted() override { return std::ranges::all_of(parts_, &c10d::Work::isCompleted); }
  bool isSuccess() const override { return !exception(); }

  std::exception_ptr exception() const override {
    const auto failed = std::ranges::find_if_not(parts_, &c10d::Work::isSuccess);
    return failed != parts_.end() ? (*failed)->exception() : nullptr;
  }

  TensorList result() override {
    TensorList all;
    for (const WorkPointer& part : parts_) {
      std::ranges::move(part->result(), std::back_inserter(all));
    }
    return all;
  }

  /// Waits for every part, even after one has failed, so that no tensor is still in use.
  bool wait(std::chrono::milliseconds timeout) override {
    using namespace std::chrono_literals;
    const TimePoint deadline = Timeout(timeout).after(TimePoint::clock::now());
    std::exception_ptr first_failure;
    for (const WorkPointer& part : parts_) {
      const auto left =
          std::chrono::ceil<std::chrono::milliseconds>(deadline - TimePoint::clock::now());
      try {
        part->wait(timeout == kNoTimeout ? kNoTimeout : std::max(left, 1ms));
      } catch (const c10::DistBackendError&) {
        first_failure = first_failure ? first_failure : std::current_exception();
      }
    }
    if (first_failure) {
      std::rethrow_exception(first_failure);
    }
    return true;
  }

  void synchronize() override { std::ranges::for_each(parts_, &c10d::Work::synchronize); }
  void abort() override { std::ranges::for_each(parts_, &c10d::Work::abort); }

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    const auto type = c10::ListType::ofTensors();
    c10::List<c10::intrusive_ptr<c10::ivalue::Future>> futures(c10::FutureType::create(type));
    for (const WorkPointer& part : parts_) {
      futures.push_back(part->getFuture());
    }
    const auto concatenate = [futures](c10::ivalue::Future& /*all*/) {
      TensorList all;
      for (const c10::intrusive_ptr<c10::ivalue::Future>& future : futures.vec()) {
        future->waitAndThrow();
        std::ranges::move(future->value().toTensorVector(), std::back_inserter(all));
      }
      return c10::IValue(std::move(all));
    };
    return c10::collectAll(futures)->then(concatenate, type);
  }

  /// The result of the first part that has failed, if any has.
  c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() override {
    const auto first_failure = [parts = parts_](c10::ivalue::Future& /*all*/) {
      const auto failed = std::ranges::find_if_not(parts, &c10d::Work::isSuccess);
      return failed != parts.end() ? (*failed)->getFutureResult()->value()
                                   : c10::IValue(static_cast<int>(c10d::WorkResult::SUCCESS));
    };
    return getFuture()->then(first_failure, c10::AnyEnumType::get());
  }

 private:
  std::vector<WorkPointer> parts_;
};

}  // namespace antiphon::torch_backend
