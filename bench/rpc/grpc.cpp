// The gRPC server and client that antiphon-bench-rpc starts:
//
//     antiphon-bench-grpc server VARIANT
//     antiphon-bench-grpc client VARIANT ADDRESS BYTES SECONDS
//
// The variant `stub` is gRPC's usual form: generated code, protobuf and blocking calls. The variant
// `raw` leaves out protobuf and the server's thread pool. Each side polls a completion queue on its
// main thread, and the server does not copy the reply.

#include "reader.grpc.pb.h"
#include "workload.hpp"

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include <cstring>
#include <memory>

namespace bench::rpc {
namespace {

void check(const grpc::Status& status) {
  if (!status.ok()) {
    throw std::runtime_error(status.error_message());
  }
}

void wait_for_event(grpc::CompletionQueue& queue) {
  void* tag = nullptr;
  if (bool is_ok = false; !queue.Next(&tag, &is_ok) || !is_ok) {
    throw std::runtime_error("an operation has failed");
  }
}

/// Copies `buffer` into `target`, and returns the part of `target` that was filled.
std::span<char> copy_out(const grpc::ByteBuffer& buffer, std::span<char> target) {
  if (buffer.Length() > target.size()) {
    throw std::runtime_error("a message is too large");
  }
  std::vector<grpc::Slice> slices;
  check(buffer.Dump(&slices));
  std::size_t filled = 0;
  for (const grpc::Slice& each : slices) {
    std::memcpy(target.data() + filled, each.begin(), each.size());
    filled += each.size();
  }
  return target.first(filled);
}

std::unique_ptr<grpc::Server> start(grpc::ServerBuilder& builder) {
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  auto server = builder.BuildAndStart();
  if (!server) {
    throw std::runtime_error("cannot listen on loopback");
  }
  report(fmt::format("127.0.0.1:{}", port));
  return server;
}

class Reader final : public proto::Reader::Service {
 public:
  grpc::Status Read(grpc::ServerContext* /*context*/, const proto::Range* range,
                    proto::Data* reply) override {
    const auto part = slice(data_, {range->offset(), range->bytes()});
    reply->set_data(part.data(), part.size());
    return grpc::Status::OK;
  }

 private:
  std::vector<char> data_ = make_data();
};

void serve_stub() {
  Reader reader;
  grpc::ServerBuilder builder;
  builder.RegisterService(&reader);
  start(builder)->Wait();
}

void serve_raw() {
  const std::vector<char> data = make_data();
  grpc::AsyncGenericService service;
  grpc::ServerBuilder builder;
  builder.RegisterAsyncGenericService(&service);
  const auto queue = builder.AddCompletionQueue();
  const auto server = start(builder);
  // There is one client, with one call at a time.
  while (true) {
    grpc::GenericServerContext context;
    grpc::GenericServerAsyncReaderWriter stream(&context);
    service.RequestCall(&context, &stream, queue.get(), queue.get(), &context);
    wait_for_event(*queue);
    grpc::ByteBuffer request;
    stream.Read(&request, &context);
    wait_for_event(*queue);

    Range range;
    copy_out(request, {reinterpret_cast<char*>(&range), sizeof range});
    const auto part = slice(data, range);
    const grpc::Slice view(part.data(), part.size(), grpc::Slice::STATIC_SLICE);
    stream.WriteAndFinish(grpc::ByteBuffer(&view, 1), {}, grpc::Status::OK, &context);
    wait_for_event(*queue);
  }
}

std::shared_ptr<grpc::Channel> connect_to(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetMaxReceiveMessageSize(-1);
  return grpc::CreateCustomChannel("ipv4:" + address, grpc::InsecureChannelCredentials(),
                                   arguments);
}

void call_stub(const std::string& address, std::uint32_t bytes, Seconds duration) {
  const auto stub = proto::Reader::NewStub(connect_to(address));
  proto::Range request;
  proto::Data reply;
  time_calls(bytes, duration, [&](const Range& range) {
    grpc::ClientContext context;
    request.set_offset(range.offset);
    request.set_bytes(range.bytes);
    check(stub->Read(&context, request, &reply));
    return std::span(reply.data());
  });
}

void call_raw(const std::string& address, std::uint32_t bytes, Seconds duration) {
  grpc::GenericStub stub(connect_to(address));
  grpc::CompletionQueue queue;
  const std::string method = "/read";
  std::vector<char> target(bytes);
  time_calls(bytes, duration, [&](const Range& range) {
    grpc::ClientContext context;
    const grpc::Slice request(&range, sizeof range);
    const auto call =
        stub.PrepareUnaryCall(&context, method, grpc::ByteBuffer(&request, 1), &queue);
    grpc::ByteBuffer reply;
    grpc::Status status;
    call->StartCall();
    call->Finish(&reply, &status, &context);
    wait_for_event(queue);
    check(status);
    return copy_out(reply, target);
  });
}

void run(const std::vector<std::string>& words) {
  if (words.size() == 2 && words[0] == "server") {
    (words[1] == "raw" ? serve_raw : serve_stub)();
  } else if (words.size() == 5 && words[0] == "client") {
    (words[1] == "raw" ? call_raw : call_stub)(
        words[2], static_cast<std::uint32_t>(std::stoul(words[3])), Seconds(std::stod(words[4])));
  } else {
    throw std::runtime_error("this program is for antiphon-bench-rpc --grpc");
  }
}

}  // namespace
}  // namespace bench::rpc

int main(int argc, char** argv) try {
  bench::rpc::run({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::fprintf(stderr, "antiphon-bench-grpc: %s\n", error.what());
  return 1;
}
