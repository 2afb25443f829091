#pragma once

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
struct Abort {
  std::shared_ptr<const Team> team;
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

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(antiphon::message::Post)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(antiphon::message::Cancel)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(antiphon::message::Abort)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(antiphon::message::Arrived)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(antiphon::message::Finished)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(antiphon::message::Alarm)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(antiphon::message::Close)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(antiphon::message::Halt)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(antiphon::message::Flush)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(antiphon::message::Advance)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(antiphon::message::Resume)
