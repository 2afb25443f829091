#include "transport/mpi/mpi_rendezvous.hpp"

#include <antiphon/error.hpp>

#include "transport/mpi/mpi_transport.hpp"

#include <fmt/format.h>

#include <numeric>
#include <thread>

namespace antiphon {

/// The memory that requests use. MPI cannot cancel a collective, so this memory outlives a timeout.
struct MpiRendezvous::Memory {
  MPI_Comm duplicate = mpi::library().comm_null;
  std::string own;
  int own_size = 0;
  std::vector<int> sizes;
  std::vector<int> offsets;
  std::string all;
};

// The calls are non-blocking, so that other runtimes' links can progress and a missing rank causes
// a timeout.
template <class Start>
void MpiRendezvous::complete(const char* call, Start start) {
  using namespace std::chrono_literals;
  std::unique_lock lock(mpi::call_mutex());
  MPI_Request request = mpi::library().request_null;
  mpi::check(start(&request), call);
  const TimePoint spin_until = TimePoint::clock::now() + 20ms;
  while (true) {
    int done = 0;
    mpi::check(mpi::library().test(&request, &done, MPI_STATUS_IGNORE), call);
    if (done != 0) {
      return;
    }
    lock.unlock();
    const TimePoint now = TimePoint::clock::now();
    if (now >= deadline_) {
      mpi::keep_forever(memory_);
      mpi::keep_forever(communicator_);
      throw Error(ErrorCode::timeout, "launch",
                  fmt::format("not all {} ranks had called it after {:g} s", size_,
                              std::chrono::duration<double>(timeout_.length()).count()));
    }
    now < spin_until ? std::this_thread::yield() : std::this_thread::sleep_for(1ms);
    lock.lock();
  }
}

MpiRendezvous::MpiRendezvous(MPI_Comm communicator, Timeout timeout)
    : timeout_(timeout),
      deadline_(timeout.after(TimePoint::clock::now())),
      memory_(std::make_shared<Memory>()) {
  {
    const std::scoped_lock lock(mpi::call_mutex());
    int is_inter = 0;
    if (communicator == mpi::library().comm_null ||
        mpi::library().comm_test_inter(communicator, &is_inter) != MPI_SUCCESS || is_inter != 0) {
      throw Error(ErrorCode::invalid_argument, "launch",
                  "`communicator` is MPI_COMM_NULL or an inter-communicator");
    }
    mpi::check(mpi::library().comm_rank(communicator, &rank_), "MPI_Comm_rank");
    mpi::check(mpi::library().comm_size(communicator, &size_), "MPI_Comm_size");
  }
  complete("MPI_Comm_idup", [&](MPI_Request* request) {
    return mpi::library().comm_idup(communicator, &memory_->duplicate, request);
  });
  communicator_ = std::make_shared<mpi::Communicator>(memory_->duplicate);
  const std::scoped_lock lock(mpi::call_mutex());
  mpi::check(mpi::library().comm_set_errhandler(communicator_->get(), mpi::library().errors_return),
             "MPI_Comm_set_errhandler");
}

std::vector<std::string> MpiRendezvous::all_gather(const std::string& own) {
  Memory& memory = *memory_;
  const auto count = static_cast<std::size_t>(size_);
  memory.own = own;
  memory.own_size = static_cast<int>(own.size());
  memory.sizes.resize(count);
  complete("MPI_Iallgather", [&](MPI_Request* request) {
    return mpi::library().iallgather(&memory.own_size, 1, mpi::library().int_type,
                                     memory.sizes.data(), 1, mpi::library().int_type,
                                     communicator_->get(), request);
  });

  memory.offsets.assign(count + 1, 0);
  std::partial_sum(memory.sizes.begin(), memory.sizes.end(), memory.offsets.begin() + 1);
  memory.all.resize(static_cast<std::size_t>(memory.offsets.back()));
  complete("MPI_Iallgatherv", [&](MPI_Request* request) {
    return mpi::library().iallgatherv(memory.own.data(), memory.own_size, mpi::library().byte_type,
                                      memory.all.data(), memory.sizes.data(), memory.offsets.data(),
                                      mpi::library().byte_type, communicator_->get(), request);
  });

  std::vector<std::string> gathered;
  gathered.reserve(count);
  for (std::size_t rank = 0; rank < count; ++rank) {
    gathered.emplace_back(memory.all.begin() + memory.offsets[rank],
                          memory.all.begin() + memory.offsets[rank + 1]);
  }
  return gathered;
}

std::unique_ptr<Transport> MpiRendezvous::connect_mpi(const std::vector<PeerId>& peers) {
  return make_mpi_transport(communicator_, peers);
}

}  // namespace antiphon
