#pragma once

// The types of antiphon/rpc.hpp that `Group`, `Listener` and `Runtime` mention.
namespace antiphon::rpc {

class Channel;
struct ChannelOptions;
class Server;
struct ServerOptions;

}  // namespace antiphon::rpc
