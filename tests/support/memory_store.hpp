#pragma once

#include <antiphon/store.hpp>

#include <map>
#include <mutex>
#include <optional>
#include <string>

namespace test {

class MemoryStore final : public antiphon::Store {
 public:
  bool insert(const std::string& key, const std::string& value) override {
    const std::scoped_lock lock(mutex_);
    return values_.try_emplace(key, value).second;
  }
  std::optional<std::string> get(const std::string& key) override {
    const std::scoped_lock lock(mutex_);
    return values_.contains(key) ? std::optional(values_.at(key)) : std::nullopt;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::string> values_;
};

}  // namespace test
