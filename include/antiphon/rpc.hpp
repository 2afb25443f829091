#pragma once

/// @file
/// Requests and replies. A `Server` serves on a listener or on a group, and a client calls that
/// server through a `Channel`.

// IWYU pragma: begin_exports
#include <antiphon/rpc/channel.hpp>
#include <antiphon/rpc/reply.hpp>
#include <antiphon/rpc/request.hpp>
#include <antiphon/rpc/server.hpp>
#include <antiphon/rpc/statistics.hpp>
// IWYU pragma: end_exports
