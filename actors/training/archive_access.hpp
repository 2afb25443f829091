#pragma once

#include <antiphon/archive.hpp>
#include <antiphon/error.hpp>

#include "runtime/kernels/processor.hpp"

namespace antiphon::detail {

/// Saves and loads large values in `Archive`'s format, without temporary copies.
struct ArchiveAccess {
  /// Returns `header`, followed by what `save(archive)` saves. It calls `save` twice, first only to
  /// measure, so that the result is allocated once, with capacity for `trailer_bytes` more.
  template <class Save>
  static std::vector<std::byte> save_once(Bytes header, std::size_t trailer_bytes, Save save) {
    Archive measuring;
    measuring.measured_bytes_ = header.size() + trailer_bytes;
    save(measuring);
    Archive archive;
    archive.saved_.reserve(measuring.measured_bytes_.value_or(0));
    archive.saved_.assign(header.begin(), header.end());
    save(archive);
    return archive.finish();
  }

  /// Saves or loads the count that begins a list.
  static std::size_t list_count(Archive& archive, std::size_t count) {
    return archive.transfer_count(count, 1);
  }

  /// Saves a buffer on any device in the format of a vector of its elements.
  static void save_list(Archive& archive, const ConstBuffer& buffer) {
    list_count(archive, buffer.count());
    const std::size_t bytes = list_count(archive, buffer.size_bytes());
    if (archive.measured_bytes_) {
      *archive.measured_bytes_ += bytes;
    } else if (bytes > 0) {
      archive.saved_.resize(archive.saved_.size() + bytes);
      read_and_wait(buffer, std::span(archive.saved_).last(bytes));
    }
  }

  /// Loads a list of bytes, as a view into the archive's input.
  static Bytes view_list(Archive& archive) {
    const std::size_t count = list_count(archive, 0);
    if (list_count(archive, 0) != count) {
      throw Error(ErrorCode::invalid_argument, "Archive",
                  "a list of bytes has two different sizes");
    }
    return std::exchange(archive.unread_, archive.unread_.subspan(count)).first(count);
  }
};

}  // namespace antiphon::detail
