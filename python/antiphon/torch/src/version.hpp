#pragma once

#include <torch/version.h>

/// 216 for torch 2.16.
#define ANTIPHON_TORCH_VERSION ((TORCH_VERSION_MAJOR * 100) + TORCH_VERSION_MINOR)
