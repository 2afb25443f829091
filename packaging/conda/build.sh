#!/usr/bin/env bash
set -euo pipefail
read -ra options <<<"-G Ninja $CMAKE_ARGS -D CMAKE_BUILD_TYPE=Release -D CMAKE_PREFIX_PATH=$PREFIX"

for part in EXAMPLES IO OPENCL OPENSSL PYTHON TOOLS UNIT_TESTS; do
  options_of_caf+=(-D "CAF_NO_$part=ON")
done
# CAF 0.17 predates CMake 4, and GCC 13's stricter includes.
CXXFLAGS="$CXXFLAGS -include cstdint" cmake -S caf -B build-caf "${options[@]}" "${options_of_caf[@]}" \
  -D CMAKE_POLICY_VERSION_MINIMUM=3.5
cmake --build build-caf --parallel "$CPU_COUNT" --target install

cmake -S antiphon -B build-antiphon "${options[@]}" -D ANTIPHON_WITH_CUDA=OFF \
  -D ANTIPHON_BUILD_BENCH=OFF -D ANTIPHON_BUILD_EXAMPLES=OFF -D ANTIPHON_BUILD_TESTS=OFF
cmake --build build-antiphon --parallel "$CPU_COUNT" --target install
