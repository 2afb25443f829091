#include "actors/training/state/fingerprint.hpp"

#include "runtime/kernels/processor.hpp"

#include <xxhash.h>

#include <algorithm>
#include <vector>

namespace antiphon {
namespace {

constexpr std::size_t sample_pieces = 4;
constexpr std::size_t sample_piece_bytes = 4 * kibibyte;
constexpr std::size_t download_bytes = 4 * mebibyte;

/// Hashes `pieces` ranges of `piece_bytes`, which begin `stride` apart. The last may be shorter.
Fingerprint hash_pieces(const ConstBuffer& buffer, std::size_t pieces, std::size_t piece_bytes,
                        std::size_t stride) {
  XXH3_state_t state;
  XXH3_INITSTATE(&state);
  XXH3_128bits_reset(&state);
  std::vector<std::byte> downloaded;
  for (std::size_t offset = 0; pieces > 0; --pieces, offset += stride) {
    const ConstBuffer piece =
        byte_range(buffer, offset, std::min(piece_bytes, buffer.size_bytes() - offset));
    if (is_on_gpu(buffer)) {
      downloaded.resize(piece.count());
      read_and_wait(piece, downloaded);
    }
    XXH3_128bits_update(&state, is_on_gpu(buffer) ? downloaded.data() : piece.data(),
                        piece.count());
  }
  const XXH128_hash_t hash = XXH3_128bits_digest(&state);
  return {hash.low64, hash.high64};
}

}  // namespace

Fingerprint fingerprint_of(const ConstBuffer& buffer) {
  return hash_pieces(buffer, round_up(buffer.size_bytes(), download_bytes) / download_bytes,
                     download_bytes, download_bytes);
}

bool is_sampled(const ConstBuffer& buffer) noexcept {
  return buffer.size_bytes() > sample_pieces * sample_piece_bytes;
}

Fingerprint sample_of(const ConstBuffer& buffer) {
  return is_sampled(buffer)
             ? hash_pieces(buffer, sample_pieces, sample_piece_bytes,
                           (buffer.size_bytes() - sample_piece_bytes) / (sample_pieces - 1))
             : fingerprint_of(buffer);
}

}  // namespace antiphon
