#include "tests/support/random_collective.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace test {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

namespace {

std::size_t sum_of(std::span<const std::size_t> counts) {
  return std::accumulate(counts.begin(), counts.end(), std::size_t{0});
}

Reduction draw_reduction(std::mt19937_64& random) {
  static const auto reductions = all_reductions();
  return random() % 6 == 0 ? order_sensitive_reduction : reductions[random() % reductions.size()];
}

}  // namespace

/// An array whose elements are `stride` apart.
class RandomCollective::Array {
 public:
  Array(DataType type, std::size_t count, std::size_t stride, bool shared, const Allocate& allocate)
      : type_(type), stride_(stride), memory_(allocate(count * stride * size_of(type), shared)) {}

  [[nodiscard]] std::span<std::byte> memory() const { return memory_; }
  [[nodiscard]] Buffer view(std::size_t first, std::size_t count) const {
    auto* const start = static_cast<std::byte*>(place_.data()) + (first * stride_ * size_of(type_));
    return Buffer(start, count, type_, place_.device(), place_.stream()).with_stride(stride_);
  }

  /// Makes later views refer to `copy`.
  void move_to(const Buffer& copy) { place_ = copy; }
  /// Writes `data` from element `first` on into `image`, which is the array's memory or a copy of
  /// it.
  void put(std::span<std::byte> image, std::size_t first, const Data& data) const {
    const std::size_t element = size_of(type_);
    const std::size_t run = stride_ == 1 ? data.size() : element;
    for (std::size_t done = 0; done < data.size(); done += run) {
      std::copy_n(&data[done], run, &image[((first * element) + done) * stride_]);
    }
  }

 private:
  DataType type_;
  std::size_t stride_;
  std::span<std::byte> memory_;
  Buffer place_ = memory_;
};

/// An input or an output: some elements of an array.
struct RandomCollective::Operand {
  const Array& array;
  std::size_t first;
  std::vector<std::size_t> counts;

  [[nodiscard]] Buffer buffer() const { return array.view(first, sum_of(counts)); }

  [[nodiscard]] Blocks blocks(Form form) const {
    std::vector<Buffer> list;
    list.reserve(counts.size());
    for (std::size_t next = first; const std::size_t count : counts) {
      list.push_back(array.view(std::exchange(next, next + count), count));
    }
    return form == Form::even      ? Blocks(buffer())
           : form == Form::counted ? Blocks(buffer(), counts)
                                   : Blocks(list);
  }

  /// Splits the buffer in three pieces, which are listed out of memory order.
  [[nodiscard]] std::vector<Buffer> pieces() const {
    const std::size_t count = counts.front();
    return {array.view(count / 2, count - (count / 2)), array.view(0, count / 7),
            array.view(count / 7, (count / 2) - (count / 7))};
  }
};

RandomCollective::RandomCollective(std::mt19937_64& random, Kind kind, int size,
                                   std::size_t max_count)
    : kind_(kind),
      size_(size),
      reduction_(draw_reduction(random)),
      root_(static_cast<int>(random() % static_cast<unsigned>(size))),
      form_(static_cast<Form>(random() % 3)),
      shared_(random() % 3 == 0),
      symmetric_(random() % 2 == 0),
      seed_(random()),
      parts_(static_cast<std::size_t>(size)) {
  const std::size_t ranks = parts_.size();
  const bool uneven = kind >= Kind::reduce_scatter && form_ != Form::even;
  const auto draw = [&] { return random() % 5 == 0 ? 0 : random() % (max_count + 1); };
  std::vector<std::size_t> row(ranks, random() % (max_count + 1));
  for (std::size_t from = 0; from < ranks; ++from) {
    if (uneven && (from == 0 || kind == Kind::all_to_all)) {
      std::ranges::generate(row, draw);
    }
    for (std::size_t to = 0; kind == Kind::all_to_all && symmetric_ && to < from; ++to) {
      row[to] = counts_[to][from];
    }
    counts_.push_back(row);
  }
  for (int rank = 0; rank < size; ++rank) {
    inputs_.push_back(random_data(reduction_.type, sum_of(counts_of(rank, false)), random));
  }
}

std::vector<std::size_t> RandomCollective::counts_of(int rank, bool output) const {
  const auto index = static_cast<std::size_t>(rank);
  if (kind_ == Kind::all_to_all && output) {
    std::vector<std::size_t> column;
    std::ranges::transform(counts_, std::back_inserter(column),
                           [=](auto& row) { return row[index]; });
    return column;
  }
  const bool gathers = kind_ == Kind::all_gather || kind_ == Kind::gather;
  const bool has_blocks = kind_ >= Kind::reduce_scatter && gathers == output;
  return has_blocks ? counts_[index] : std::vector{counts_[index][index]};
}

Data RandomCollective::block_of(int rank, int block) const {
  const auto counts = counts_of(rank, false);
  const auto index = static_cast<std::size_t>(block);
  const std::size_t element = size_of(reduction_.type);
  const auto bytes =
      std::span(inputs_[static_cast<std::size_t>(rank)])
          .subspan(sum_of(std::span(counts).first(index)) * element, counts[index] * element);
  return {bytes.begin(), bytes.end()};
}

std::optional<Data> RandomCollective::result_for(int rank) const {
  const auto first_ranks = [&](int count, int block) {
    std::vector<Data> blocks(static_cast<std::size_t>(count));
    std::ranges::generate(blocks, [&, from = 0]() mutable { return block_of(from++, block); });
    return blocks;
  };
  const auto joined = [&](int block) {
    Data all;
    for (const Data& each : first_ranks(size_, block)) {
      all.insert(all.end(), each.begin(), each.end());
    }
    return all;
  };
  const bool is_root = rank == root_;
  switch (kind_) {
    case Kind::broadcast: return block_of(root_, 0);
    case Kind::all_reduce: return reduce(reduction_, inputs_);
    case Kind::reduce: return is_root ? std::optional(reduce(reduction_, inputs_)) : std::nullopt;
    case Kind::scan: return reduce(reduction_, first_ranks(rank + 1, 0), size_);
    case Kind::exclusive_scan:
      if (rank == 0 && reduction_.op == RedOpType::CUSTOM) {
        return std::nullopt;
      }
      return rank == 0 ? identity(reduction_, counts_[0][0])
                       : reduce(reduction_, first_ranks(rank, 0), size_);
    case Kind::reduce_scatter: return reduce(reduction_, first_ranks(size_, rank));
    case Kind::all_gather: return joined(0);
    case Kind::gather: return is_root ? std::optional(joined(0)) : std::nullopt;
    case Kind::scatter: return block_of(root_, rank);
    case Kind::all_to_all: break;
  }
  return joined(rank);
}

void RandomCollective::issue(const Group& group, const Allocate& allocate, const Upload& upload) {
  const int rank = group.rank();
  std::mt19937_64 random(seed_ + static_cast<std::uint64_t>(rank));
  const auto make_array = [&](const std::vector<std::size_t>& counts) {
    const std::size_t stride = shared_ || random() % 4 != 0 ? 1 : 3;
    return Array(reduction_.type, sum_of(counts), stride, shared_, allocate);
  };
  const auto in_counts = counts_of(rank, false);
  const auto out_counts = counts_of(rank, true);
  const bool coalesced = kind_ <= Kind::reduce && form_ == Form::listed;
  const bool in_place = kind_ == Kind::broadcast || coalesced ||
                        (random() % 2 == 0 && (kind_ != Kind::all_to_all || symmetric_));

  // In place, the side that has no blocks is this rank's block of the other.
  const auto& wider = in_counts.size() > out_counts.size() ? in_counts : out_counts;
  const auto first_of = [&](const std::vector<std::size_t>& counts) {
    const bool is_block = in_place && counts.size() < wider.size();
    return sum_of(std::span(wider).first(is_block ? static_cast<std::size_t>(rank) : 0));
  };
  Array in_array = make_array(in_place ? wider : in_counts);
  std::optional<Array> separate_output;
  Array& out_array = in_place ? in_array : separate_output.emplace(make_array(out_counts));
  const Operand input{in_array, first_of(in_counts), in_counts};
  const Operand output{out_array, first_of(out_counts), out_counts};

  Part& own = part(rank);
  own.input = in_array.memory();
  own.output = out_array.memory();
  in_array.put(own.input, input.first, inputs_[static_cast<std::size_t>(rank)]);
  own.expected_output.assign(own.output.begin(), own.output.end());
  if (const auto result = result_for(rank)) {
    out_array.put(own.expected_output, output.first, *result);
  }
  own.expected_input = in_place ? own.expected_output : Data(own.input.begin(), own.input.end());
  if (upload) {
    in_array.move_to(upload(own.input));
  }
  if (upload && separate_output) {
    separate_output->move_to(upload(own.output));
  }
  own.future = call(group, output, input, in_place && random() % 2 == 0);
}

Future<void> RandomCollective::call(const Group& group, const Operand& output, const Operand& input,
                                    bool names_one_buffer) const {
  const ReduceOp op = op_of(group.rank(), reduction_);
  const bool listed = form_ == Form::listed;
  const Buffer to = output.buffer();
  const Buffer from = input.buffer();
  switch (kind_) {
    case Kind::broadcast:
      return listed ? group.broadcast_coalesced(output.pieces(), root_)
                    : group.broadcast(to, root_);
    case Kind::all_reduce:
      return listed ? group.all_reduce_coalesced(output.pieces(), op)
                    : group.all_reduce(to, from, op);
    case Kind::reduce:
      return listed ? group.reduce_coalesced(output.pieces(), root_, op)
                    : group.reduce(to, from, root_, op);
    case Kind::scan: return group.scan(to, from, op);
    case Kind::exclusive_scan: return group.exclusive_scan(to, from, op);
    case Kind::reduce_scatter:
      return names_one_buffer ? group.reduce_scatter(input.blocks(form_), op)
                              : group.reduce_scatter(to, input.blocks(form_), op);
    case Kind::all_gather:
      return names_one_buffer ? group.all_gather(output.blocks(form_))
                              : group.all_gather(output.blocks(form_), from);
    case Kind::gather: return group.gather(output.blocks(form_), from, root_);
    case Kind::scatter: return group.scatter(to, input.blocks(form_), root_);
    case Kind::all_to_all: break;
  }
  return group.all_to_all(output.blocks(form_), input.blocks(form_));
}

bool RandomCollective::is_right(int rank) {
  const Part& own = part(rank);
  return std::ranges::equal(own.output, own.expected_output) &&
         std::ranges::equal(own.input, own.expected_input);
}

std::string RandomCollective::describe() const {
  constexpr std::array names{"broadcast",      "all_reduce", "reduce", "scan",    "exclusive_scan",
                             "reduce_scatter", "all_gather", "gather", "scatter", "all_to_all"};
  return fmt::format("{}, {}, in form {} on {} ranks", names.at(static_cast<std::size_t>(kind_)),
                     test::describe(reduction_, counts_[0][0]), static_cast<int>(form_), size_);
}

}  // namespace test
