#pragma once

#include "actors/operations/call_record.hpp"
#include "runtime/system/log.hpp"

#include <memory>
#include <string>
#include <vector>

namespace antiphon {

/// A rank's timeline, as a file in the Trace Event Format. Records are collected in batches, which
/// a completion thread writes. The file is closed after this object's last batch.
class Trace {
 public:
  /// Makes the directory and the file. Throws `Error`.
  Trace(const std::string& directory, int rank, const std::string& job_name, const Log& log,
        std::shared_ptr<CompletionPool> pool);

  /// Returns whether it begins a batch, which should then be flushed before long.
  bool add(const CallRecord& record);
  void flush();

 private:
  using Batch = std::vector<CallRecord>;

  Batch batch_;
  std::shared_ptr<BackgroundQueue<Batch>> queue_;
};

}  // namespace antiphon
