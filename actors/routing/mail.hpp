#pragma once

#include <memory>

namespace antiphon {

class Job;

/// How the plain classes send messages to actors, without seeing CAF.
class Mail {
 public:
  virtual ~Mail() = default;

  /// To the rank actor: a frame for it, or a failure, is at the front of `peer`'s link.
  virtual void arrived(int peer) = 0;
  /// To the rank actor: `job` has ended.
  virtual void finished(std::shared_ptr<Job> job) = 0;
  /// To the rank actor: a deadline may have passed. The only one that is sent without the loop.
  virtual void alarm() = 0;
  /// To `peer`'s transport actor: frames are waiting for its link.
  virtual void flush(int peer) = 0;
  /// To a worker or a transport actor: `job` can go on.
  virtual void advance(std::shared_ptr<Job> job) = 0;
};

}  // namespace antiphon
