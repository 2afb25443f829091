#include "tests/gpu/nccl/call_group.hpp"

#include "runtime/kernels/bytes.hpp"
#include "tests/gpu/emulator/violation.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace test::fake_nccl {
namespace {

using antiphon::Bytes;
using emulator::require;

bool is_message(const Call& call) { return call.kind == Kind::send || call.kind == Kind::receive; }

bool involves(const Call& call, int peer) { return !is_message(call) || call.rank == peer; }

bool reduces(const Call& call) {
  return call.kind == Kind::reduce || call.kind == Kind::all_reduce ||
         call.kind == Kind::reduce_scatter;
}

std::size_t block_bytes(const Call& call) { return call.count * size_of(call.type); }

}  // namespace

std::size_t CallGroup::input_bytes(const Call& call) const {
  const bool has_none =
      call.kind == Kind::receive || (call.kind == Kind::broadcast && call.rank != rank_);
  const int blocks = has_none ? 0 : call.kind == Kind::reduce_scatter ? size_ : 1;
  return static_cast<std::size_t>(blocks) * block_bytes(call);
}

std::size_t CallGroup::output_bytes(const Call& call) const {
  const bool has_none =
      call.kind == Kind::send || (call.kind == Kind::reduce && call.rank != rank_);
  const int blocks = has_none ? 0 : call.kind == Kind::all_gather ? size_ : 1;
  return static_cast<std::size_t>(blocks) * block_bytes(call);
}

void CallGroup::add(Call call) {
  const Bytes input(call.from, input_bytes(call));
  const Bytes output(call.to, output_bytes(call));
  require(call.rank >= 0 && call.rank < size_, "a root or peer is out of range");

  require(size_ > 1 ||
              (call.op != Op::average && call.device_factor == nullptr && call.host_factor.empty()),
          "a lone rank scales its data, which NCCL gets wrong");
  for (const Bytes buffer : {input, output}) {
    require(buffer.empty() || buffer.data() != nullptr, "a buffer is null");
    require(antiphon::address_of(buffer) % size_of(call.type) == 0, "a buffer is misaligned");
  }
  if (antiphon::overlap(input, output)) {
    const std::size_t offset = static_cast<std::size_t>(rank_) * block_bytes(call);
    require(call.from + (call.kind == Kind::reduce_scatter ? offset : 0) ==
                call.to + (call.kind == Kind::all_gather ? offset : 0),
            "buffers overlap without being in place");
  }
  for (const Call& other : calls_) {
    const Bytes written(other.to, output_bytes(other));
    require(!antiphon::overlap(written, input) && !antiphon::overlap(written, output) &&
                !antiphon::overlap({other.from, input_bytes(other)}, output),
            "a call writes what another of its group uses");
  }
  calls_.push_back(std::move(call));
}

std::map<int, std::string> CallGroup::signatures() const {
  std::map<int, std::string> texts;
  for (int peer = 0; peer < size_; ++peer) {
    // Collectives, sends and receives are ordered separately.
    std::array<std::string, 3> lists;
    for (const Call& call : calls_) {
      const auto type = static_cast<int>(call.type);
      if (!is_message(call)) {
        lists[0] += fmt::format("{} {} {} {} {};", static_cast<int>(call.kind), call.count, type,
                                static_cast<int>(call.op), call.rank);
      } else if (call.rank == peer) {
        lists[(call.kind == Kind::send) == (rank_ < peer) ? 1 : 2] +=
            fmt::format("{} {};", call.count, type);
      }
    }
    if (peer != rank_ && lists != decltype(lists)()) {
      texts[peer] = fmt::format("{}|{}|{}", lists[0], lists[1], lists[2]);
    }
  }
  return texts;
}

Payloads CallGroup::pack() const {
  Payloads payloads;
  for (const Call& call : calls_) {
    Data input(call.from, call.from + input_bytes(call));
    if (reduces(call)) {
      prepare(input, call.type, call.op,
              call.host_factor.empty() ? call.device_factor : call.host_factor.data(), size_);
    }
    for (int peer = 0; peer < size_; ++peer) {
      if (!involves(call, peer)) {
        continue;
      }
      Bytes part = input;
      if (call.kind == Kind::reduce_scatter) {
        part = part.subspan(static_cast<std::size_t>(peer) * block_bytes(call), block_bytes(call));
      } else if (call.kind == Kind::reduce && peer != call.rank) {
        part = {};
      }
      payloads[peer].insert(payloads[peer].end(), part.begin(), part.end());
    }
  }
  return payloads;
}

void CallGroup::unpack(const Payloads& payloads) const {
  std::map<int, Bytes> rest(payloads.begin(), payloads.end());
  for (const Call& call : calls_) {
    std::vector<Bytes> blocks;
    for (int peer = 0; peer < size_ && output_bytes(call) > 0; ++peer) {
      if (call.kind == Kind::broadcast ? peer == call.rank : involves(call, peer)) {
        blocks.push_back(rest.at(peer).first(block_bytes(call)));
        rest.at(peer) = rest.at(peer).subspan(block_bytes(call));
      }
    }
    if (reduces(call) && !blocks.empty()) {
      reduce(call.to, blocks, call.type, call.op);
      continue;
    }
    for (std::byte* next = call.to; const Bytes block : blocks) {
      // A root, or a rank's own block, may be in place, and then it is only read.
      if (next != call.from || input_bytes(call) == 0) {
        std::ranges::copy(block, next);
      }
      next += block.size();
    }
  }
}

void CallGroup::corrupt_outputs() const {
  for (const Call& call : calls_) {
    if (call.kind != Kind::broadcast || call.rank != rank_) {
      std::fill_n(call.to, output_bytes(call), std::byte{0xA5});
    }
  }
}

}  // namespace test::fake_nccl
