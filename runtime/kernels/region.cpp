#include "runtime/kernels/region.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace antiphon {
namespace {

/// The rows of a column are single elements, for which a call costs more than the copy.
void copy_row(std::byte* to, Bytes from) noexcept {
  switch (from.size()) {
    case 4: std::memcpy(to, from.data(), 4); break;
    case 8: std::memcpy(to, from.data(), 8); break;
    default: copy_bytes(to, from);
  }
}

}  // namespace

MutableBytes Region::Run::row_from(std::size_t at) const noexcept {
  if (width == 0) {
    return {row + at, size - at};
  }
  const std::size_t column = (skipped + at) % width;
  return {row + ((skipped + at) / width * stride) + column, std::min(width - column, size - at)};
}

Region::Run Region::Run::part(std::size_t at, std::size_t bytes) const noexcept {
  const MutableBytes start = row_from(at);
  if (bytes <= start.size()) {
    return {start.data(), bytes};
  }
  const std::size_t column = (skipped + at) % width;
  return {start.data() - column, bytes, width, stride, column};
}

Bytes Region::Run::bounds() const noexcept {
  return {row_from(0).data(), row_from(size - 1).data() + 1};
}

bool Region::Run::overlaps(const Run& other) const noexcept {
  if (width != 0 && other.width != 0 && stride == other.stride) {
    // Disjoint columns of one matrix need no comparison row by row.
    const std::size_t shift =
        (stride + (address_of({other.row, 1}) % stride) - (address_of({row, 1}) % stride)) % stride;
    if (shift >= width && shift + other.width <= stride) {
      return false;
    }
  }
  const auto end_of = [](Bytes bytes) { return address_of(bytes) + bytes.size(); };
  for (std::size_t ours = 0, theirs = 0; ours < size && theirs < other.size;) {
    const Bytes a = row_from(ours);
    const Bytes b = other.row_from(theirs);
    if (overlap(a, b)) {
      return true;
    }
    end_of(a) < end_of(b) ? ours += a.size() : theirs += b.size();
  }
  return false;
}

std::span<const Region::Run> Region::runs() const noexcept {
  return runs_.empty() ? std::span(&first_, size_ > 0 ? 1 : 0) : std::span(runs_);
}

std::span<const Region::Run> Region::runs_from(std::size_t offset) const noexcept {
  const auto all = runs();
  const auto before = [offset](const Run& run) { return run.offset + run.size <= offset; };
  return {std::ranges::partition_point(all, before), all.end()};
}

void Region::append(Run run) {
  run.offset = std::exchange(size_, size_ + run.size);
  Run& last = runs_.empty() ? first_ : runs_.back();
  if (run.offset == 0) {
    first_ = run;
  } else if (last.width == 0 && run.width == 0 && last.row + last.size == run.row) {
    last.size += run.size;
  } else {
    if (runs_.empty()) {
      runs_.push_back(first_);
    }
    runs_.push_back(run);
  }
}

void Region::append(const Region& other) {
  for (const Run& run : other.runs()) {
    append(run);
  }
}

Region Region::slice(std::size_t offset, std::size_t bytes) const {
  Region result;
  for (auto run = runs_from(offset).begin(); result.size_ < bytes; ++run) {
    const std::size_t at = offset + result.size_ - run->offset;
    result.append(run->part(at, std::min(bytes - result.size_, run->size - at)));
  }
  return result;
}

std::byte* Region::search(std::size_t offset, std::size_t bytes) const noexcept {
  const auto rest = runs_from(offset);
  const MutableBytes row =
      rest.empty() ? MutableBytes() : rest.front().row_from(offset - rest.front().offset);
  return bytes <= row.size() ? row.data() : nullptr;
}

template <class Visit>
void Region::for_each_row(std::size_t offset, std::size_t bytes, Visit visit) const {
  std::size_t done = 0;
  for (auto run = runs_from(offset).begin(); done < bytes; ++run) {
    const std::size_t at = offset + done - run->offset;
    const Run part = run->part(at, std::min(bytes - done, run->size - at));
    const std::size_t width = part.width == 0 ? part.size : part.width;
    const std::size_t end = done + part.size;
    for (std::size_t row = 0, column = part.skipped; done < end; ++row, column = 0) {
      const std::size_t length = std::min(width - column, end - done);
      visit(MutableBytes(part.row + (row * part.stride) + column, length), done);
      done += length;
    }
  }
}

void Region::read(std::size_t offset, MutableBytes to) const noexcept {
  for_each_row(offset, to.size(),
               [to](MutableBytes row, std::size_t done) { copy_row(&to[done], row); });
}

void Region::write(std::size_t offset, Bytes from) const noexcept {
  for_each_row(offset, from.size(), [from](MutableBytes row, std::size_t done) {
    copy_row(row.data(), from.subspan(done, row.size()));
  });
}

std::vector<Region::Rows> Region::rows(std::size_t offset, std::size_t bytes) const {
  std::vector<Rows> result;
  const Region part = slice(offset, bytes);
  for (const Run& run : part.runs()) {
    for (std::size_t at = 0; at < run.size; at += result.back().width * result.back().count) {
      const MutableBytes row = run.row_from(at);
      const bool is_whole = row.size() == run.width;
      result.push_back(
          {row.data(), row.size(), run.stride, is_whole ? (run.size - at) / run.width : 1});
    }
  }
  return result;
}

// Sorts the runs by address, and compares only those whose bounds overlap.
bool Region::any_overlap(std::span<const Run> ours, std::span<const Run> theirs, bool within) {
  struct Entry {
    Bytes bounds;
    const Run* run;
    bool ours;
  };
  std::vector<Entry> entries;
  for (const auto& [runs, own] : {std::pair(ours, true), std::pair(theirs, false)}) {
    for (const Run& run : runs) {
      entries.push_back({run.bounds(), &run, own});
    }
  }
  std::ranges::sort(entries, {}, [](const Entry& entry) { return address_of(entry.bounds); });
  for (auto a = entries.begin(); a != entries.end(); ++a) {
    for (auto b = a + 1; b != entries.end() && overlap(a->bounds, b->bounds); ++b) {
      if ((within || a->ours != b->ours) && a->run->overlaps(*b->run)) {
        return true;
      }
    }
  }
  return false;
}

bool Region::runs_overlap(const Region& other) const {
  if (runs().size() == 1 && other.runs().size() == 1) {
    return overlap(first_.bounds(), other.first_.bounds()) && first_.overlaps(other.first_);
  }
  return size_ > 0 && other.size_ > 0 && any_overlap(runs(), other.runs(), /*within=*/false);
}

bool Region::has_same_rows(const Region& other) const noexcept {
  for (std::size_t offset = 0; offset < size_;) {
    const Run& a = runs_from(offset).front();
    const Run& b = other.runs_from(offset).front();
    const Run ours = a.part(offset - a.offset, a.offset + a.size - offset);
    const Run theirs = b.part(offset - b.offset, b.offset + b.size - offset);
    if (ours.row_from(0).data() != theirs.row_from(0).data()) {
      return false;
    }
    const bool alike =
        ours.width == theirs.width && ours.stride == theirs.stride && ours.row == theirs.row;
    offset += alike ? std::min(ours.size, theirs.size)
                    : std::min(ours.row_from(0).size(), theirs.row_from(0).size());
  }
  return true;
}

}  // namespace antiphon
