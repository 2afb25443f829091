#include "transport/tcp/task.hpp"

#include <asio/post.hpp>

namespace antiphon::tcp {

void spawn(const asio::any_io_executor& executor, Task<void> task, SpawnedTask::OnEnd on_end) {
  const auto root = std::make_shared<SpawnedTask>(std::move(task), std::move(on_end));
  asio::post(executor, [root] { root->start(); });
}

}  // namespace antiphon::tcp
