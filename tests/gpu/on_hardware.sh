#!/usr/bin/env bash
# Runs tests on real GPUs, and ends with a table of their outcomes. Each case has its own time limit
# and log, and a failure does not stop the others.
#
#   on_hardware.sh [--logs FOLDER] [BATCH | CASE]...     by default all batches, with logs in gpu-logs
#   on_hardware.sh --list                                prints each case's batch, name and seconds
#
# The programs must be on PATH. The batches `python` and `streams` also need the package on
# PYTHONPATH, and its tests in ANTIPHON_PYTHON_TESTS. The exit status is 77 if all cases were skipped.
#
# Rank r uses GPU r modulo the number of GPUs. In the cases named `apart`, NCCL sees each process as
# a host of its own, and so joins processes that share a GPU. In the other cases, ranks that share a
# GPU are staged.
set -uo pipefail

# A batch's limits add up to less than ten minutes.
cases='core plain_nccl 40
core suite.1 50
core suite.2 70
core suite.apart 120
core ipc 40
core killed 30
core killed.apart 40
core frozen.apart 40
core suite.3 70
core suite.nccl_off 50
python torch.compile 150
python package.apart 60
python package.shared 60
python training.apart 150
python training.shared 130
streams torch.streams 550
speed bench.apart 170
speed bench.shared 100
speed bench.1 60
speed sanitizer 230
conformance conformance.1 90
conformance conformance.2 130
conformance conformance.3 130
conformance conformance.apart 210'

# With fewer hardware queues, a stream that a test blocks would soon block another stream.
export CUDA_DEVICE_MAX_CONNECTIONS=32 NCCL_DEBUG=${NCCL_DEBUG:-WARN} PYTHONUNBUFFERED=1
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
ranks=$(dirname "$0")/ranks.sh
skipped=77

# run_case NAME FOLDER_OF_THE_LOGS
run_case() {
  local tests=(gpu_tests --no_color_output --log_level=test_suite)
  local pytest=(python3 -m pytest -v -x -p no:cacheprovider --confcutdir "${ANTIPHON_PYTHON_TESTS-}")
  local python=${ANTIPHON_PYTHON_TESTS-}/cuda
  local bench=(antiphon-bench --device cuda --seconds 0.2) apart=()
  [[ $1 != *.apart ]] || apart=(--apart)
  case $1 in
    plain_nccl) rm -f "$2"/nccl-id* && NCCL_DEBUG=INFO "$ranks" --apart 2 plain_nccl "$2/nccl-id" ;;
    suite.[0-9]) ANTIPHON_TEST_RANKS=${1#*.} "${tests[@]}" --run_test='gpu_*' ;;
    suite.nccl_off) ANTIPHON_NCCL=0 "${tests[@]}" --run_test='gpu_*' ;;
    suite.apart) "$ranks" --apart 2 "${tests[@]}" --run_test='gpu_*' ;;
    ipc) "$ranks" 2 "${tests[@]}" --run_test=gpu_ipc ;;
    killed* | frozen*) "$ranks" "${apart[@]}" --victim 3 "${tests[@]}" --run_test="losses/a_${1%.*}_rank" ;;
    torch.compile) python3 -c 'import torch, antiphon.torch; print(torch.__version__)' ;;
    package.*) "$ranks" "${apart[@]}" 2 "${pytest[@]}" "$python/test_package.py" ;;
    torch.streams) "${pytest[@]}" --maxfail=5 "$python/test_torch_streams.py" ;;
    training.*) "$ranks" "${apart[@]}" 2 "${pytest[@]}" "$python/test_torch_training.py" ;;
    bench.1) "${bench[@]}" --sizes "${ANTIPHON_BENCH_SIZES:-8,256M}" ;;
    bench.*) "$ranks" "${apart[@]}" 2 "${bench[@]}" --sizes "${ANTIPHON_BENCH_SIZES:-8,64K,1M,16M}" ;;
    sanitizer)
      [[ ${LD_PRELOAD-} != *emulator* ]] || return $skipped
      ANTIPHON_TEST_RANKS=2 compute-sanitizer --error-exitcode 1 --report-api-errors no \
        "${tests[@]}" --run_test=gpu_collectives,gpu_hooks,gpu_messages
      ;;
    conformance.[0-9]) ANTIPHON_TEST_RANKS=${1#*.} gpu_conformance_tests ;;
    conformance.apart) "$ranks" --apart 2 gpu_conformance_tests ;;
  esac
}

logs=gpu-logs
case ${1-} in
  --list) echo "$cases" && exit ;;
  --case) run_case "$2" "$3"; exit ;;
  --logs) logs=${2:?--logs needs a folder} && shift 2 ;;
esac
for wanted in "$@"; do
  if ! cut -d ' ' -f 1,2 <<<"$cases" | tr ' ' '\n' | grep -qxF -- "$wanted"; then
    echo "there is no batch or case \"$wanted\"; --list shows them" >&2
    exit 2
  fi
done
mkdir -p "$logs" || exit
gpu_tests --list_content >"$logs/probe.log" 2>&1
has_no_gpu=$(($? == skipped))

status=$skipped table=''
while read -r batch name seconds; do
  outcome=skipped note='not chosen'
  if (($# == 0)) || [[ " $* " == *" $batch "* || " $* " == *" $name "* ]]; then
    echo "=== $name"
    started=$SECONDS result=$skipped
    if ((!has_no_gpu)); then
      # `timeout` ends the case's whole process group.
      timeout --signal KILL "$seconds" "$0" --case "$name" "$logs" >"$logs/$name.log" 2>&1 </dev/null
      result=$?
    fi 2>/dev/null
    note="$((SECONDS - started)) s"
    if ((result == 0)); then
      outcome=passed
      ((status == 1)) || status=0
    elif ((result == skipped)); then
      note='no real GPU'
    else
      outcome=FAILED status=1
      ((SECONDS - started < seconds)) || note='timed out'
      note+="; see $logs/$name.log"
      tail -n 15 "$logs/$name.log"
    fi
  fi
  table+=$(printf '%-13s%-19s%-9s%s' "$batch" "$name" $outcome "$note")$'\n'
done <<<"$cases"
printf '\n%s' "$table" | tee "$logs/table.txt"
tar -czf "${logs%/}.tar.gz" -C "$logs" .
exit $status
