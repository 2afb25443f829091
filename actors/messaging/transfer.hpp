#pragma once

#include "actors/routing/job.hpp"

#include <span>
#include <vector>

namespace antiphon {

/// Sends a large message's parts as chunks. It never finishes by itself: its loans must last until
/// the receiver says that it has read them.
class OutgoingTransfer final : public Job {
 public:
  OutgoingTransfer(Router& router, int to, std::uint64_t stream,
                   std::span<const ConstBuffer> parts);

 private:
  Progress advance() override;

  int to_;
  std::size_t chunk_bytes_ = 0;
  std::vector<Bytes> rest_;  ///< Last part first.
};

/// Copies a large message's chunks into its parts.
class IncomingTransfer final : public Job {
 public:
  IncomingTransfer(Router& router, int from, std::uint64_t stream, std::span<const Buffer> parts);

 private:
  Progress advance() override;

  int from_;
  std::vector<MutableBytes> rest_;  ///< Last part first.
  bool spoiled_ = false;
};

}  // namespace antiphon
