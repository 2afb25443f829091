#include "actors/diagnosis/inquests.hpp"

#include <algorithm>

namespace antiphon {

namespace {

// How long a rank that does not answer can delay the error. That of a message names its peer
// anyway, and only gains a remark.
constexpr std::chrono::milliseconds patience_for_members{500};
constexpr std::chrono::milliseconds patience_for_peers{50};

}  // namespace

std::vector<Testimony> Inquests::witnesses_of(const AnyOperation& operation) const {
  std::vector<int> peers;
  if (const auto* send = as<SendOperation>(operation)) {
    peers = {send->to};
  } else if (const auto* receive = as<ReceiveOperation>(operation)) {
    peers.assign(receive->from.ranks().begin(), receive->from.ranks().end());
  } else if (as<LossOperation>(operation) == nullptr) {
    const Members& team = *base_of(operation).team;
    for (int rank = 0; rank < team.size(); ++rank) {
      peers.push_back(team.peer(rank));  // NOLINT(performance-inefficient-vector-operation)
    }
  }
  std::ranges::sort(peers);
  std::vector<Testimony> witnesses;
  for (const int peer : peers) {
    if (peer != router_.rank() && router_.departure_of(peer) == nullptr) {
      witnesses.push_back({peer});
    }
  }
  return witnesses;
}

void Inquests::open(const AnyOperation& operation) {
  const auto* collective = as<CollectiveOperation>(operation);
  const auto* shrink = as<ShrinkOperation>(operation);
  const InquiryHead question{
      .inquest = ++opened_,
      .context = shrink != nullptr ? shrink->council : base_of(operation).context,
      .base_context = base_of(operation).base_context,
      .number = collective != nullptr ? collective->number : 0};
  if (const auto shared = of_lane_.find(question.context);
      collective != nullptr && shared != of_lane_.end()) {
    if (Inquest& earlier = inquests_.at(shared->second);
        earlier.question.number <= question.number) {
      earlier.operations.push_back(operation);
      return;
    }
  }
  std::vector<Testimony> witnesses = witnesses_of(operation);
  if (witnesses.empty()) {
    conclude_(operation, {});
    return;
  }
  for (const Testimony& witness : witnesses) {
    router_.port(witness.peer).send(question);
  }
  const TimePoint due =
      loop_.clock().now() +
      (collective != nullptr || shrink != nullptr ? patience_for_members : patience_for_peers);
  const std::size_t asked = witnesses.size();
  inquests_.emplace(question.inquest,
                    Inquest{question, due, {operation}, std::move(witnesses), asked});
  by_due_.emplace(due, question.inquest);
  if (collective != nullptr) {
    of_lane_[question.context] = question.inquest;
  }
  loop_.set_alarm(due);
}

void Inquests::testify(Port& port, const Frame& frame, const Testimony& testimony) {
  auto header = header_of<InquiryHead>(frame);
  header.kind = FrameKind::testimony;
  header.standing = testimony.standing;
  const Bytes last_call = text_bytes(testimony.last_call);
  std::vector<std::byte> body;
  append(body, object_bytes(static_cast<std::uint16_t>(last_call.size())));
  append(body, last_call);
  if (testimony.failure) {
    append(body, *testimony.failure);
  }
  port.send(header, body);
}

void Inquests::on_testimony(int peer, const Frame& frame) {
  const auto header = header_of<InquiryHead>(frame);
  const auto found = inquests_.find(header.inquest);
  if (found == inquests_.end()) {
    return;  // It comes too late.
  }
  Inquest& inquest = found->second;
  const auto witness = std::ranges::lower_bound(inquest.testimonies, peer, {}, &Testimony::peer);
  expect(witness != inquest.testimonies.end() && witness->peer == peer &&
             witness->standing == Standing::silent && header.standing != Standing::silent,
         "it answered what it was not asked");
  Bytes body = frame.body;
  const auto length = take<std::uint16_t>(body);
  witness->last_call = text_of(take_bytes(body, length));
  if (header.standing == Standing::failed) {
    witness->failure = error_of(body);
  }
  witness->standing = header.standing;
  if (--inquest.missing == 0) {
    close(header.inquest);
  }
}

void Inquests::on_alarm() {
  while (!by_due_.empty() && by_due_.begin()->first <= loop_.clock().now()) {
    close(by_due_.begin()->second);
  }
  if (!by_due_.empty()) {
    loop_.set_alarm(by_due_.begin()->first);
  }
}

void Inquests::close(std::uint64_t id) {
  const Inquest inquest = std::move(inquests_.extract(id).mapped());
  by_due_.erase({inquest.due, id});
  if (const auto lane = of_lane_.find(inquest.question.context);
      lane != of_lane_.end() && lane->second == id) {
    of_lane_.erase(lane);
  }
  for (const AnyOperation& operation : inquest.operations) {
    if (!base_of(operation).answered) {
      conclude_(operation, inquest.testimonies);
    }
  }
}

}  // namespace antiphon
