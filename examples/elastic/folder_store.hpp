#pragma once

#include <antiphon/store.hpp>

#include <filesystem>
#include <optional>
#include <string>
#include <utility>

/// A store for short texts, such as addresses, in a folder that all processes can reach.
class FolderStore final : public antiphon::Store {
 public:
  explicit FolderStore(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // A symbolic link is made atomically, and only if its name is free. Its target is the value.
  bool insert(const std::string& key, const std::string& value) override {
    std::filesystem::create_directories((folder_ / key).parent_path());
    try {
      std::filesystem::create_symlink(value, folder_ / key);
      return true;
    } catch (const std::filesystem::filesystem_error& error) {
      if (error.code() != std::errc::file_exists) {
        throw;
      }
      return false;
    }
  }

  std::optional<std::string> get(const std::string& key) override {
    return std::filesystem::is_symlink(folder_ / key)
               ? std::optional(std::filesystem::read_symlink(folder_ / key).string())
               : std::nullopt;
  }

 private:
  std::filesystem::path folder_;
};
