#include <antiphon/parameter_server.hpp>

#include "python/src/dispatcher.hpp"
#include "python/src/server.hpp"

#include <nanobind/stl/shared_ptr.h>

#include <stop_token>

namespace antiphon::python {

nb::object to_python(const ps::Worker& worker) {
  return call_python("antiphon._ps_worker", "Worker", worker);
}

nb::object to_python(const ps::ShardStatistics& shard) {
  return call_python("antiphon._ps_tables", "ShardStatistics", shard.rows, shard.updates,
                     shard.lost_updates, shard.evicted_rows, shard.checkpoints, shard.workers,
                     shard.is_primary, shard.is_replicated);
}

namespace {

/// An optimiser or initialiser that is written in Python.
struct PythonFunction {
  /// Has the dispatcher call `function(promise, arrays)` with copies of `arrays`, and waits for the
  /// promise. The Python code may outlive this wait, or keep the copies.
  [[nodiscard]] std::shared_ptr<Message> call(const char* name,
                                              std::initializer_list<ConstBuffer> arrays) const {
    std::vector<Buffer> shapes;
    for (const ConstBuffer& array : arrays) {
      shapes.emplace_back(nullptr, array.count(), array.type());
    }
    const auto copies = std::make_shared<Message>(0, Tag(), shapes);
    for (std::size_t index = 0; const ConstBuffer& array : arrays) {
      std::copy_n(static_cast<const std::byte*>(array.data()), array.size_bytes(),
                  static_cast<std::byte*>(copies->parts()[index++].data()));
    }
    auto promise = std::make_shared<Promise<void>>();
    Future<void> returned = promise->get_future();
    post([shared = function, promise = std::move(promise), copies] {
      const nb::capsule owner = owner_of(new std::shared_ptr(copies));
      nb::list views;
      for (const Buffer& part : copies->parts()) {
        views.append(export_array(part, owner));
      }
      return nb::make_tuple(*shared, promise, views);
    });
    // Closing the server waits for its handlers, but must not wait for Python.
    const std::stop_callback on_close(closed, [&] { returned.cancel(); });
    try {
      returned.get();
    } catch (const Error& error) {
      throw Error(error.code(), name, error.reason());
    }
    return copies;
  }

  void operator()(const ps::Rows& rows) const {
    const auto copies = call("optimizer", {rows.keys, rows.values, rows.gradients, rows.state});
    std::ranges::copy(copies->part<float>(1), rows.values.begin());
    std::ranges::copy(copies->part<float>(3), rows.state.begin());
  }

  void operator()(ps::Key key, std::span<float> values) const {
    const auto copies = call("initializer", {key, values});
    std::ranges::copy(copies->part<float>(1), values.begin());
  }

  std::shared_ptr<nb::object> function;
  std::stop_token closed;
};

/// `given` has the fields of one table. A built-in function is a tuple of its name and arguments.
ps::TableOptions table_of(const nb::dict& given, const std::stop_token& closed) {
  ps::TableOptions table;
  read_option(given, "name", table.name);
  read_option(given, "width", table.width);
  read_option(given, "size", table.size);
  read_option(given, "max_age", table.max_age);

  const nb::object rule = given["optimizer"];
  const auto number = [](handle tuple, int index) { return nb::cast<float>(tuple[index]); };
  if (!is_list(rule)) {
    read_option(given, "optimizer_name", table.optimizer.name);
    read_option(given, "state_per_value", table.optimizer.state_per_value);
    read_option(given, "state_per_row", table.optimizer.state_per_row);
    table.optimizer.update = PythonFunction{share_with_library(rule), closed};
  } else if (const auto name = nb::cast<std::string>(rule[0]); name == "sgd") {
    table.optimizer = ps::sgd(number(rule, 1));
  } else if (name == "adagrad") {
    table.optimizer = ps::adagrad(number(rule, 1), number(rule, 2));
  } else {
    table.optimizer = ps::adam(number(rule, 1), number(rule, 2), number(rule, 3), number(rule, 4));
  }

  if (const nb::object fill = given["initializer"]; is_list(fill)) {
    const auto make = nb::cast<std::string>(fill[0]) == "uniform" ? ps::uniform : ps::normal;
    table.initializer =
        make(number(fill, 1), number(fill, 2), integer_of<std::uint64_t>(fill[3], "seed"));
  } else if (!fill.is_none()) {
    table.initializer = PythonFunction{share_with_library(fill), closed};
  }
  return table;
}

ps::ServerOptions shard_options_of(const nb::dict& given, const std::stop_token& closed) {
  ps::ServerOptions options;
  for (const handle table : given["tables"]) {
    options.tables.push_back(table_of(nb::cast<nb::dict>(table), closed));
  }
  const auto get = [&](const char* name, auto& field) { read_option(given, name, field); };
  get("shard", options.shard);
  get("shards", options.shards);
  get("consistency", options.consistency);
  get("staleness", options.staleness);
  get("workers", options.workers);
  get("worker_timeout", options.worker_timeout);
  get("checkpoint_directory", options.checkpoint_directory);
  get("checkpoint_interval", options.checkpoint_interval);
  get("replicas", options.replicas);
  get("replica", options.replica);
  get("partner_address", options.partner_address);
  get("partner_rank", options.partner_rank);
  get("failover_timeout", options.failover_timeout);
  get("secret", options.secret);
  if (given.contains("on_lost_updates")) {
    options.on_lost_updates = posting<std::uint64_t>(given["on_lost_updates"]);
  }
  if (given.contains("on_error")) {
    options.on_error = posting<Error>(given["on_error"]);
  }
  return options;
}

/// A `ps::Server` whose Python functions cannot delay its end.
class PythonShard : public Closable<ps::Server> {
 public:
  /// `where` is a `Runtime` and a `Listener`, or a `Group`.
  template <class... Where>
  explicit PythonShard(const nb::dict& given, const Where&... where) {
    ps::ServerOptions options = shard_options_of(given, closed());
    const WithoutGil released;
    open(ps::Server(where..., std::move(options)));
  }
};

/// The arguments of a table's operation, while they are being converted.
struct TableArguments {
  /// Keys are signed in torch, and by default in NumPy.
  [[nodiscard]] std::span<const ps::Key> keys(handle given) const {
    const Buffer buffer = arrays.add_contiguous_on_host(given, Access::read, "keys");
    if (buffer.type() != DataType::i64 && buffer.type() != DataType::u64) {
      reject("`keys` has the type {}; expected int64 or uint64", to_string(buffer.type()));
    }
    return {static_cast<const ps::Key*>(buffer.data()), buffer.count()};
  }
  [[nodiscard]] std::span<const float> gradients(handle given) const {
    return floats(given, Access::read, "gradients");
  }
  [[nodiscard]] std::span<float> output(handle given) const {
    return floats(given, Access::write, "output");
  }
  [[nodiscard]] std::span<float> floats(handle given, Access access, const char* name) const {
    const Buffer buffer = arrays.add_contiguous_on_host(given, access, name);
    if (buffer.type() != DataType::f32) {
      reject("`{}` has the type {}; expected float32", name, to_string(buffer.type()));
    }
    if (width > 0) {
      const nb::object shape = nb::getattr(given, "shape", nb::tuple());
      if (const std::size_t rank = nb::len(shape);
          rank > 1 && nb::cast<std::size_t>(shape[rank - 1]) != width) {
        reject("`{}` has the shape {}; expected one row of {} floats for each key", name,
               nb::str(nb::handle(nb::tuple(shape))).c_str(), width);
      }
    }
    return {static_cast<float*>(buffer.data()), buffer.count()};
  }

  BorrowedArrays& arrays;
  std::size_t width = 0;  ///< Of a sparse table.
};

template <auto>
using HandleFor = handle;

/// Defines `operation` of a table or a worker. Each of `Convert` converts one argument, and the
/// last argument is a timeout.
template <auto... Convert, class Self, class Method>
void define_call(nb::class_<Self>& type, const char* name, Method operation) {
  const auto method = [=](const Self& self, HandleFor<Convert>... handles, handle timeout) {
    const auto start = [&](BorrowedArrays& arrays) {
      [[maybe_unused]] TableArguments in{arrays};
      if constexpr (std::is_same_v<Self, ps::SparseTable>) {
        in.width = self.width();
      }
      const std::tuple arguments{std::cref(self), (in.*Convert)(handles)...,
                                 CallOptions{.timeout = timeout_of(timeout)}};
      arrays.copy_in();
      return AnyFuture(std::apply(operation, arguments));
    };
    return start_operation(name, std::nullopt, std::cref(start));
  };
  type.def(name, method, (static_cast<void>(Convert), nb::arg().none())..., nb::arg().none());
}

ps::WorkerOptions worker_options_of(const nb::dict& given) {
  ps::WorkerOptions options;
  read_option(given, "replicas", options.replicas);
  read_option(given, "read_only", options.read_only);
  read_option(given, "timeout", options.timeout);
  read_option(given, "name", options.name);
  read_option(given, "secret", options.secret);
  return options;
}

void bind_worker(nb::module_& module) {
  constexpr auto keys = &TableArguments::keys;
  constexpr auto gradients = &TableArguments::gradients;
  constexpr auto output = &TableArguments::output;

  nb::class_<ps::SparseTable> sparse(module, "SparseTable");
  sparse.def("width", &ps::SparseTable::width);
  define_call<keys, output>(sparse, "pull", &ps::SparseTable::pull);
  define_call<keys, output>(sparse, "lookup", &ps::SparseTable::lookup);
  define_call<keys, gradients>(sparse, "push", &ps::SparseTable::push);
  define_call<keys, gradients, output>(sparse, "push_pull", &ps::SparseTable::push_pull);

  nb::class_<ps::DenseTable> dense(module, "DenseTable");
  dense.def("size", &ps::DenseTable::size);
  define_call<output>(dense, "pull", &ps::DenseTable::pull);
  define_call<gradients>(dense, "push", &ps::DenseTable::push);
  define_call<gradients, output>(dense, "push_pull", &ps::DenseTable::push_pull);

  nb::class_<ps::Worker> worker(module, "Worker");
  worker.def("sparse", &ps::Worker::sparse)
      .def("dense", &ps::Worker::dense)
      .def("shards", &ps::Worker::shards)
      .def("redirect", &ps::Worker::redirect)
      .def_static(
          "connect",
          [](const Runtime& runtime, const std::vector<std::string>& addresses,
             const nb::dict& given) {
            return OperationHandle(ps::connect(runtime, addresses, worker_options_of(given)));
          })
      .def_static("connect", [](const QueuedGroup& group, handle ranks, const nb::dict& given) {
        return OperationHandle(
            ps::connect(group, integers_of(ranks, "servers"), worker_options_of(given)));
      });
  define_call(worker, "checkpoint", &ps::Worker::checkpoint);
  define_call(worker, "lost_updates", &ps::Worker::lost_updates);
  define_call(worker, "statistics", &ps::Worker::statistics);
  define_call(worker, "leave", &ps::Worker::leave);
}

}  // namespace

void bind_parameter_server(nb::module_& module) {
  module.def("shard_of", ps::shard_of);
  bind_worker(module);
  nb::class_<PythonShard> server(module, "ShardServer");
  define_server_methods(server);
  server.def(nb::init<const nb::dict&, const Runtime&, const Listener&>())
      .def(nb::init<const nb::dict&, const QueuedGroup&>())
      .def("checkpoint",
           [](PythonShard& self, handle owner) {
             return OperationHandle(self.use(&ps::Server::checkpoint), owner);
           })
      .def("ready", [](PythonShard& self, handle owner) {
        return OperationHandle(self.use(&ps::Server::ready), owner);
      });
}

}  // namespace antiphon::python
