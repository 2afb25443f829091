#!/usr/bin/env bash
# Runs cases on real GPUs, by default all cases. The exit status is 77 if all were skipped for lack
# of a GPU.
#
#   on_hardware.sh FOLDER_OF_THE_PROGRAMS [CASE...]
#   on_hardware.sh --list
#
# Rank r uses GPU r modulo the number of GPUs. So with one GPU, ranks that are threads use staging,
# and only a single rank, or ranks started with --apart, use NCCL.
set -uo pipefail

# With fewer hardware queues, a stream that a test blocks would soon block another stream.
export CUDA_DEVICE_MAX_CONNECTIONS=32
ranks=$(dirname "$0")/ranks.sh
suite=(gpu_tests --run_test='gpu_*')
cases=(suite.1 suite.2 suite.3 suite.nccl_off suite.apart killed killed.apart frozen.apart
  conformance.1 conformance.2 conformance.3 conformance.apart bench)

run() {
  case $1 in
    suite.[0-9]) ANTIPHON_TEST_RANKS=${1#*.} "${suite[@]}" ;;
    suite.nccl_off) ANTIPHON_NCCL=0 "${suite[@]}" ;;
    suite.apart) "$ranks" --apart 2 "${suite[@]}" ;;
    killed) "$ranks" --victim 3 gpu_tests --run_test=losses/a_killed_rank ;;
    killed.apart | frozen.apart) "$ranks" --apart --victim 3 gpu_tests --run_test="losses/a_${1%.*}_rank" ;;
    conformance.[0-9]) ANTIPHON_TEST_RANKS=${1#*.} gpu_conformance_tests ;;
    conformance.apart) "$ranks" --apart 2 gpu_conformance_tests ;;
    # It fails if a result is wrong. Its times are not looked at.
    bench) antiphon-bench --device cuda --sizes 4,1M --seconds 0 ;;
    *) echo "there is no case $1" && false ;;
  esac
}

if [[ $1 == --list ]]; then
  printf '%s\n' "${cases[@]}"
  exit
fi
PATH=$1:$PATH
shift
(($# == 0)) || cases=("$@")
status=77
for name in "${cases[@]}"; do
  run "$name"
  case $? in
    0) echo "=== $name: passed" && ((status == 1)) || status=0 ;;
    77) echo "=== $name: skipped" ;;
    127) echo "=== $name: skipped, since its program was not built" ;;
    *) echo "=== $name: FAILED" && status=1 ;;
  esac
done
exit $status
