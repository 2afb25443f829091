#!/usr/bin/env bash
# Checks that the library has machine code for each architecture. The assembler leaves its options
# in each cubin.
#
#   kernels.sh LIBRARY ARCHITECTURE...     as in CMAKE_CUDA_ARCHITECTURES
set -euo pipefail

for architecture in "${@:2}"; do
  if [[ $architecture =~ ^([0-9]+[af]?)(-real)?$ ]]; then
    echo "sm_${BASH_REMATCH[1]}"
    grep --quiet --text -e "-arch sm_${BASH_REMATCH[1]} " "$1"
  fi
done
