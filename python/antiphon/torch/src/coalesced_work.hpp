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
    return combine(&c10d::Work::getFuture, c10::ListType::ofTensors(), [](const auto& values) {
      TensorList all;
      for (const c10::IValue& value : values) {
        std::ranges::move(value.toTensorVector(), std::back_inserter(all));
      }
      return c10::IValue(std::move(all));
    });
  }

  /// The result of the first part that has failed, if any has.
  c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() override {
    const auto result =
        combine(&c10d::Work::getFutureResult, c10::AnyEnumType::get(), [](const auto& values) {
          const c10::IValue success(static_cast<int>(c10d::WorkResult::SUCCESS));
          const auto failed =
              std::ranges::find_if(values, [&](const auto& value) { return value != success; });
          return failed != values.end() ? *failed : success;
        });
    for (const WorkPointer& part : parts_) {
      static_cast<torch_backend::Work&>(*part).operation()->complete_in_background();
    }
    return result;
  }

 private:
  using FuturePointer = c10::intrusive_ptr<c10::ivalue::Future>;

  /// The future of `merge(values)`, for the values of the futures that `get` gives for the parts.
  /// It has their devices, so that its users' streams wait for all parts.
  FuturePointer combine(FuturePointer (c10d::Work::*get)(), const c10::TypePtr& type, auto merge) {
    c10::List<FuturePointer> futures(c10::FutureType::create(type));
    std::vector<c10::Device> devices;
    for (const WorkPointer& part : parts_) {
      const FuturePointer future = ((*part).*get)();
      futures.push_back(future);
      devices.insert(devices.end(), future->devices().begin(), future->devices().end());
    }
    auto combined = c10::make_intrusive<c10::ivalue::Future>(type, std::move(devices));
    c10::collectAll(futures)->addCallback([=](c10::ivalue::Future& /*all*/) {
      std::vector<c10::IValue> values;
      for (const FuturePointer& future : futures.vec()) {
        future->wait();
        if (future->hasError()) {
          return combined->setError(future->exception_ptr());
        }
        values.push_back(future->value());
      }
      combined->markCompleted(merge(values));
    });
    return combined;
  }

  std::vector<WorkPointer> parts_;
};

}  // namespace antiphon::torch_backend
