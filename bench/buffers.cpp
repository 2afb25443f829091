#include "buffers.hpp"

#include <algorithm>
#include <cstring>

namespace bench {
namespace {

using antiphon::DataType;

template <class T>
void append(std::vector<std::byte>& bytes, T value) {
  std::ranges::copy(std::as_bytes(std::span(&value, 1)), std::back_inserter(bytes));
}

}  // namespace

Pattern::Pattern(DataType type, const std::function<int(std::size_t)>& value) {
  for (std::size_t position = 0; position < 2 * period; ++position) {
    const int number = value(position % period);
    const auto real = static_cast<float>(number);
    switch (type) {
      case DataType::f16: append(two_periods_, antiphon::Float16(real)); break;
      case DataType::bf16: append(two_periods_, antiphon::BFloat16(real)); break;
      case DataType::f64: append(two_periods_, static_cast<double>(number)); break;
      case DataType::i32: append(two_periods_, number); break;
      default: append(two_periods_, real);
    }
  }
}

std::span<const std::byte> Pattern::one_period(std::size_t phase) const {
  const std::size_t element = two_periods_.size() / (2 * period);
  return std::span(two_periods_).subspan(phase % period * element, period * element);
}

void Pattern::write(std::span<std::byte> buffer, std::size_t phase) const {
  const auto values = one_period(phase);
  for (std::size_t done = 0; done < buffer.size(); done += values.size()) {
    std::memcpy(&buffer[done], values.data(), std::min(values.size(), buffer.size() - done));
  }
}

bool Pattern::matches(std::span<const std::byte> buffer, std::size_t phase) const {
  const auto values = one_period(phase);
  for (std::size_t done = 0; done < buffer.size(); done += values.size()) {
    if (std::memcmp(&buffer[done], values.data(), std::min(values.size(), buffer.size() - done)) !=
        0) {
      return false;
    }
  }
  return true;
}

int input_value(int rank, int block, std::size_t position) {
  return static_cast<int>((position + static_cast<std::size_t>((17 * rank) + (5 * block))) %
                          Pattern::period);
}

int sum_of_inputs(int ranks, int block, std::size_t position) {
  int sum = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    sum += input_value(rank, block, position);
  }
  return sum;
}

std::vector<antiphon::Buffer> pieces_of(const antiphon::Buffer& data, std::size_t pieces,
                                        int blocks) {
  const auto rows = static_cast<std::size_t>(blocks);
  const std::size_t block = data.count() / rows;
  std::vector<antiphon::Buffer> list;
  // Lists the last piece first, so that the pieces cannot be merged again.
  for (std::size_t index = pieces; index-- > 0;) {
    const std::size_t first = block * index / pieces;
    const std::size_t width = (block * (index + 1) / pieces) - first;
    const antiphon::Buffer piece(
        static_cast<std::byte*>(data.data()) + (first * data.type().size()), width * rows,
        data.type());
    list.push_back(width > 0 ? piece.with_stride(block, width) : piece);
  }
  return list;
}

BenchBuffer::BenchBuffer(DataType type, std::size_t count, std::size_t offset,
                         const antiphon::Runtime* allocator) {
  const std::size_t size = (offset + count) * antiphon::size_of(type);
  if (allocator != nullptr) {
    shared_ = allocator->allocate<std::byte>(size);
  } else {
    heap_.resize(size);
  }
  std::byte* const memory = allocator != nullptr ? shared_.data() : heap_.data();
  buffer_ = {memory + (offset * antiphon::size_of(type)), count, type};
}

}  // namespace bench
