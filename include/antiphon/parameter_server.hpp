#pragma once

/// @file
/// A parameter server. Each `ps::Server` holds one shard of some tables of floats, and applies an
/// optimiser to them. A `ps::Worker`, from `ps::connect`, pulls values and pushes gradients.

// IWYU pragma: begin_exports
#include <antiphon/parameter_server/optimizer.hpp>
#include <antiphon/parameter_server/server.hpp>
#include <antiphon/parameter_server/table.hpp>
#include <antiphon/parameter_server/worker.hpp>
// IWYU pragma: end_exports
