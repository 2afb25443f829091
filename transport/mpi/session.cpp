#include "transport/mpi/session.hpp"

#include <antiphon/error.hpp>

#include <fmt/format.h>

#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <utility>
#include <vector>

namespace antiphon::mpi {
namespace {

struct Finalizer {
  std::weak_ptr<const void> owner;
  std::function<void()> action;
};

struct Session {
  std::mutex calls;
  std::atomic<bool> has_lost_a_rank = false;
  std::mutex state_mutex;    ///< Guards the fields below. Locked before `calls`.
  pid_t process = getpid();  ///< A forked child inherits the exit handler, but is not the rank.
  bool watching_finalize = false;
  std::vector<Finalizer> finalizers;
  std::vector<std::shared_ptr<const void>> kept;
};

/// The session is never destroyed, because exit handlers and static runtimes use it in any order.
Session& session() {
  static Session& instance = *new Session;
  return instance;
}

void run_finalizers() {
  std::unique_lock lock(session().state_mutex);
  const auto finalizers = std::exchange(session().finalizers, {});
  lock.unlock();
  for (const Finalizer& finalizer : finalizers) {
    if (const auto owner = finalizer.owner.lock()) {
      finalizer.action();
    }
  }
}

bool is_finalised() noexcept {
  int finalised = 0;
  library().finalized(&finalised);
  return finalised != 0;
}

void finalize_at_exit(int status, void* /*argument*/) {
  // MPI_Finalize waits for all ranks. After a failure, exit at once and let mpirun end the job.
  if (status == 0 && getpid() == session().process && !is_finalised()) {
    run_finalizers();
    if (!session().has_lost_a_rank) {
      library().finalize();
    }
  }
}

}  // namespace

std::mutex& call_mutex() noexcept { return session().calls; }

void check(int result, const char* call) {
  if (result != MPI_SUCCESS) {
    std::array<char, MPI_MAX_ERROR_STRING> text{};
    int length = 0;
    library().error_string(result, text.data(), &length);
    throw Error(ErrorCode::system, "launch", fmt::format("{} failed: {}", call, text.data()));
  }
}

bool is_running() {
  if (!is_loaded()) {
    return false;
  }
  if (is_finalised()) {
    throw Error(ErrorCode::invalid_argument, "launch", "MPI has already been finalised");
  }
  int initialised = 0;
  library().initialized(&initialised);
  return initialised != 0;
}

void ensure_running() {
  const std::scoped_lock lock(session().state_mutex);
  if (!is_running()) {
    int granted = 0;
    // The program may make its own MPI calls later, as mpi4py does if it is imported afterwards.
    check(library().init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &granted),
          "MPI_Init_thread");
    on_exit(finalize_at_exit, nullptr);
  }
}

bool is_alone() {
  const std::scoped_lock lock(call_mutex());
  int size = 0;
  check(library().comm_size(library().comm_world, &size), "MPI_Comm_size");
  return size == 1;
}

void skip_finalize() noexcept { session().has_lost_a_rank = true; }

void require_thread_support() {
  int granted = 0;
  check(library().query_thread(&granted), "MPI_Query_thread");
  if (granted < MPI_THREAD_MULTIPLE) {
    throw Error(ErrorCode::unsupported, "launch",
                "links over MPI need MPI_THREAD_MULTIPLE; request that level in MPI_Init_thread");
  }
}

void before_finalize(std::weak_ptr<const void> owner, std::function<void()> action) {
  const std::scoped_lock lock(session().state_mutex);
  std::erase_if(session().finalizers, [](const Finalizer& each) { return each.owner.expired(); });
  session().finalizers.push_back({std::move(owner), std::move(action)});
  if (!std::exchange(session().watching_finalize, true)) {
    // MPI_Finalize deletes the attributes of MPI_COMM_SELF before it does anything else.
    const auto on_delete = [](MPI_Comm, int, void*, void*) {
      run_finalizers();
      return MPI_SUCCESS;
    };
    const auto on_copy = [](MPI_Comm, int, void*, void*, void*, int* is_copied) {
      *is_copied = 0;
      return MPI_SUCCESS;
    };
    const std::scoped_lock calling(call_mutex());
    int key = 0;
    check(library().comm_create_keyval(on_copy, on_delete, &key, nullptr),
          "MPI_Comm_create_keyval");
    check(library().comm_set_attr(library().comm_self, key, nullptr), "MPI_Comm_set_attr");
  }
}

void keep_forever(std::shared_ptr<const void> memory) {
  const std::scoped_lock lock(session().state_mutex);
  session().kept.push_back(std::move(memory));
}

Communicator::~Communicator() {
  const std::scoped_lock lock(call_mutex());
  if (handle_ != library().comm_null && !is_finalised()) {
    library().comm_free(&handle_);
  }
}

}  // namespace antiphon::mpi
