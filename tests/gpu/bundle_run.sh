#!/usr/bin/env bash
# Runs the bundle's tests on this machine's GPUs. It finds NCCL and cuBLAS among pip's packages too.
#
#   run [--emulated] [--logs FOLDER] [BATCH | CASE]...     by default, all batches
#   run --list
#
# The batches are core, python, streams, speed and conformance. Each takes less than ten minutes.
# --emulated tries the bundle on one emulated GPU, which says nothing about hardware.
set -euo pipefail

if [[ ${1-} == -h || ${1-} == --help ]]; then
  sed -n '1d; /^#/!q; s/^# \?//p' "$0"
  exit
fi
here=$(cd "$(dirname "$0")" && pwd)
pip_libraries=$(python3 -c '
import glob, sys
print(":".join(f for folder in sys.path for f in glob.glob(glob.escape(folder) + "/nvidia/*/lib")))
' 2>/dev/null) || true

export LD_LIBRARY_PATH=$here/lib${pip_libraries:+:$pip_libraries}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export PATH=$here/bin:$PATH:/usr/local/cuda/bin
export PYTHONPATH=$here/python${PYTHONPATH:+:$PYTHONPATH} ANTIPHON_PYTHON_TESTS=$here/python/tests
if [[ ${1-} == --emulated ]]; then
  shift
  export LD_PRELOAD=$here/lib/libantiphon_emulator.so ANTIPHON_TEST_GPUS=1 ANTIPHON_BENCH_SIZES=8,64K
fi
exec "$here/bin/on_hardware.sh" "$@"
