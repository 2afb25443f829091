#pragma once

#include <antiphon/detail/caf_types.hpp>

#include "actors/messaging/envelopes.hpp"
#include "actors/operation.hpp"

#include <caf/allowed_unsafe_message_type.hpp>

#include <memory>

namespace antiphon {
class Job;
}

/// What actors send each other: descriptors, never payload. They never leave the process.
namespace antiphon::message {

// To the rank actor.
struct Post {
  AnyOperation operation;
};
struct Cancel {
  AnyOperation operation;
};
struct TakeBack {
  std::shared_ptr<ReturnedLetter> letter;
};
struct Abort {
  std::shared_ptr<const Members> team;
  Context context = world_context;
  std::optional<Error> error;
};
struct Arrived {
  int peer = 0;
};
struct Finished {
  std::shared_ptr<Job> job;
};
struct Alarm {};
struct Close {
  std::shared_ptr<detail::State> closed;
  ShutdownReason reason = ShutdownReason::normal;
};
struct Halt {
  std::optional<Error> error;
};

// To a transport actor.
struct Flush {
  int peer = 0;
};

// To a transport actor or a worker.
struct Advance {
  std::shared_ptr<Job> job;
};

// To a worker.
struct Resume {
  std::weak_ptr<Job> job;
};

}  // namespace antiphon::message

// clang-format off
#if CAF_MAJOR_VERSION == 0
#define ANTIPHON_MESSAGE(name) CAF_ALLOW_UNSAFE_MESSAGE_TYPE(antiphon::message::name)
#else
#define ANTIPHON_MESSAGE(name)                           \
  CAF_ALLOW_UNSAFE_MESSAGE_TYPE(antiphon::message::name) \
  CAF_ADD_TYPE_ID(antiphon_private, (antiphon::message::name))
CAF_BEGIN_TYPE_ID_BLOCK(antiphon_private, ::antiphon::detail::first_private_type_id)
#endif

ANTIPHON_MESSAGE(Post)
ANTIPHON_MESSAGE(Cancel)
ANTIPHON_MESSAGE(TakeBack)
ANTIPHON_MESSAGE(Abort)
ANTIPHON_MESSAGE(Arrived)
ANTIPHON_MESSAGE(Finished)
ANTIPHON_MESSAGE(Alarm)
ANTIPHON_MESSAGE(Close)
ANTIPHON_MESSAGE(Halt)
ANTIPHON_MESSAGE(Flush)
ANTIPHON_MESSAGE(Advance)
ANTIPHON_MESSAGE(Resume)

#if CAF_MAJOR_VERSION > 0
CAF_END_TYPE_ID_BLOCK(antiphon_private)
#endif
// clang-format on
