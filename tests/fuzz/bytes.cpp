// Feeds arbitrary bytes to each standalone parser. The input's first byte selects the parser.

#include <antiphon/reduce_op.hpp>

#include "actors/protocol/frames.hpp"
#include "actors/protocol/mismatch_report.hpp"
#include "actors/protocol/rpc.hpp"
#include "actors/rank/membership/regroup_plan.hpp"
#include "transport/bootstrap/fields.hpp"
#include "transport/bootstrap/join_protocol.hpp"
#include "transport/bootstrap/rank_claim.hpp"
#include "transport/service/service_protocol.hpp"
#include "transport/shm/channel.hpp"
#include "transport/stored_frame.hpp"
#include "transport/tcp/address.hpp"
#include "transport/tcp/frame_reader.hpp"

#include <cstdlib>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

void must_hold(bool condition) {
  if (!condition) {
    std::abort();
  }
}

/// A stream that returns its input in pieces of a fixed size, and then ends.
class ReplayStream final : public ByteStream {
 public:
  ReplayStream(Bytes bytes, std::size_t piece) : rest_(bytes), piece_(piece) {}

  Outcome read(std::array<MutableBytes, 2> places) noexcept override {
    Outcome outcome;
    for (const MutableBytes place : places) {
      const std::size_t bytes = std::min({place.size(), rest_.size(), piece_ - outcome.bytes});
      copy_bytes(place.data(), take_bytes(rest_, bytes));
      outcome.bytes += bytes;
    }
    return outcome;
  }
  Outcome write(std::array<Bytes, 2> /*pieces*/) noexcept override { return {}; }
  void shut_down() noexcept override {}

 private:
  Bytes rest_;
  std::size_t piece_;
};

void read_tcp_frames(Bytes input) {
  const auto mode = take<std::uint8_t>(input);
  ReplayStream stream(input, 1 + (std::size_t{mode} / 4));
  FrameReader reader;
  reader.note_readable(/*hung_up=*/true);
  std::vector<std::byte> place;
  while (const Frame* frame = reader.peek(stream)) {
    must_hold(frame->header.size() <= max_header_bytes &&
              frame->unread_bytes <= max_tcp_body_bytes);
    if (frame->unread_bytes == 0 || mode % 4 == 0) {
      const StoredFrame copy(*frame);
      reader.pop();
      continue;
    }
    place = std::vector<std::byte>(mode % 4 == 1 ? 0 : frame->unread_bytes);
    reader.read_body(place);
    if (mode % 4 == 3) {
      reader.release_destination();
      place = std::vector<std::byte>();
    }
  }
  must_hold(reader.failure().has_value());
}

void read_shared_cells(Bytes input) {
  static const auto rings = std::make_unique<std::array<Ring, 2>>();
  Channel channel(rings->front(), rings->back());
  const Bytes all = std::as_bytes(std::span(*rings));
  for (std::uint32_t sequence = 1; input.size() >= sizeof sequence; ++sequence) {
    Ring::Cell& cell = rings->back().cells.at((sequence - 1) % Ring::cell_count);
    cell.layout = take<Ring::Layout>(input);
    cell.sequence = sequence;
    const Frame& frame = *channel.peek();
    must_hold(contains(all, frame.header) && contains(all, frame.body));
    static_cast<void>(channel.pop());
  }
}

/// Anybody who has the secret can send any contents, so the input gets a valid proof.
void read_join_message(const std::string& contents) {
  const JoinMessages messages(Secret("secret"), "token", JoinMessages::Sender::newcomer);
  must_hold(messages.decode(messages.encode(contents)).body == contents);
  const Secret key(Secret("secret").prove("newcomer token"));
  static_cast<void>(messages.decode(key.prove(contents) + contents));
}

/// The input is two members' requests.
void plan_regroup(Bytes input) {
  const Bytes first = input.first(input.size() / 2);
  const std::vector<std::byte> one(first.begin(), first.end());
  const Bytes second = input.subspan(first.size());
  const std::vector<std::byte> other(second.begin(), second.end());
  const std::array<const std::vector<std::byte>*, 3> requests{&one, nullptr, &other};
  if (const auto plan = RegroupPlan::choose(requests)) {
    must_hold(RegroupPlan::decode(*plan).stays == std::vector<std::uint8_t>{1, 0, 1});
  }
}

/// The input is the last part of a request.
void read_request_header(Bytes input) {
  const std::array shapes{Buffer(nullptr, 1, DataType::i32),
                          Buffer(nullptr, input.size(), DataType::u8)};
  Message request(0, Tag{}, shapes);
  copy_bytes(static_cast<std::byte*>(request.parts().back().data()), input);
  if (const auto header = take_request_header(request)) {
    must_hold(request.parts().size() == 1 &&
              static_cast<std::int64_t>(header->sent_ns + header->timeout_ns) >= 0);
  }
}

void parse(std::uint8_t parser, Bytes input) {
  switch (parser % 17) {
    case 0: return read_tcp_frames(input);
    case 1: return read_shared_cells(input);
    case 2: {
      const Fields fields = unpack(text_of(input), 0);
      return must_hold(unpack(pack(fields), 0) == fields);
    }
    case 3: return static_cast<void>(unpack_error(text_of(input)));
    case 4: return static_cast<void>(RankClaim::decode(text_of(input), protocol_version));
    case 5: return static_cast<void>(error_of(input));
    case 6: {
      MismatchReport report = MismatchReport::of_callers({0, 1}, {});
      report.merge(MismatchReport::decode(input));
      return static_cast<void>(report.error(std::identity()));
    }
    case 7: return read_join_message(text_of(input));
    case 8: return static_cast<void>(JoinTerms{1, "a", "b"}.check(text_of(input)));
    case 9: return static_cast<void>(why_cannot_link(decode_contact(text_of(input)), {}));
    case 10: return plan_regroup(input);
    case 11: return must_hold(Welcome::decode(input).encode().size() <= input.size());
    case 12: return static_cast<void>(split_host_and_port(text_of(input)));
    case 13: return read_request_header(input);
    case 14:
      return must_hold(encode_call_failure(decode_call_failure(input)).size() <= input.size());
    case 15: return static_cast<void>(ServiceHello::decode(text_of(input)));
    default: return must_hold(std::ranges::equal(ReduceOp::unbox(input).box(), input));
  }
}

}  // namespace
}  // namespace test

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    antiphon::Bytes input = std::as_bytes(std::span(data, size));
    const auto parser = antiphon::take<std::uint8_t>(input);
    test::parse(parser, input);
  } catch (const antiphon::Error&) {              // NOLINT(bugprone-empty-catch): a clean refusal
  } catch (const antiphon::ProtocolViolation&) {  // NOLINT(bugprone-empty-catch)
  }
  return 0;
}
