#pragma once

#include <antiphon/group.hpp>

// The headers in this folder are compiled into both `antiphon._core` and the torch backend.

/// A function object that calls `group.name(arguments..., options)`. The operations of `Group` are
/// overloaded, so a pointer to a member cannot name them.
#define ANTIPHON_GROUP_METHOD(name)                                               \
  [](const ::antiphon::Group& group, const ::antiphon::CallOptions& call_options, \
     const auto&... arguments) { return group.name(arguments..., call_options); }
