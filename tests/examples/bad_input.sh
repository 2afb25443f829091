#!/usr/bin/env bash
# Gives the examples bad options and odd data. Every rank must end, and one message gives the cause.
#
#   bad_input.sh FOLDER_OF_THE_EXAMPLES
set -euo pipefail

PATH=$1:$PATH
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() {
  echo "FAILED: $*"
  cat out.* err.*
  exit 1
}

# job COMMAND...: runs each command as one rank, and sets `statuses`.
job() {
  local rank=0 processes=() command process status words
  rm -f out.* err.*
  for command in "$@"; do
    read -ra words <<<"$command"
    RANK=$rank WORLD_SIZE=$# MASTER_ADDR=127.0.0.1 MASTER_PORT=$((12000 + $$ % 20000)) \
      timeout 120 "${words[@]}" >"out.$rank" 2>"err.$rank" &
    processes+=($!)
    rank=$((rank + 1))
  done
  statuses=''
  for process in "${processes[@]}"; do
    status=0
    wait "$process" || status=$?
    statuses+="$status "
  done
}

# refused PATTERN COMMAND...
refused() {
  job "${@:2}"
  [[ $statuses =~ ^(1 )+$ ]] || fail "${*:2}: the statuses are $statuses"
  [[ $(cat err.* | wc -l) == 1 ]] || fail "${*:2}: there is not exactly one message"
  grep -q -e "$1" err.* || fail "${*:2}: the message lacks '$1'"
}

# trains IMAGES COMMAND...
trains() {
  job "${@:2}"
  [[ $statuses =~ ^(0 )+$ && -z $(cat err.*) ]] || fail "${*:2}: the statuses are $statuses"
  grep -q "on $1 images" out.0 || fail "${*:2}: it has not read $1 images"
  grep -q 'test accuracy: 100.00%' out.0 || fail "${*:2}: it has not learnt the only label"
}

# idx BYTE COUNT DIMENSION...: an IDX file whose data is COUNT times the octal BYTE.
idx() {
  local word
  for word in $((0x800 + $# - 2)) "${@:3}"; do
    printf '%b' "$(printf '%08x' "$word" | sed 's/../\\x&/g')"
  done
  head -c "$2" /dev/zero | tr '\0' "\\$1"
}

# data FOLDER IMAGES: a valid set, not compressed.
data() {
  local part
  mkdir "$1"
  for part in train t10k; do
    idx 310 $(($2 * 784)) "$2" 28 28 >"$1/$part-images-idx3-ubyte"
    idx 007 "$2" "$2" >"$1/$part-labels-idx1-ubyte"
  done
}

train='train --epochs 4 --data'
data plain 100
data zipped 100
gzip zipped/*
data single 1
trains 100 "$train plain" "$train zipped"
trains 1 "$train single" "$train single" "$train single"

# corrupted FILE PATTERN COMMAND...: rank 1 has the output of the command in place of a valid file.
corrupted() {
  rm -rf bad
  cp -r plain bad
  "${@:3}" >"bad/$1"
  refused "^train: rank 1: bad/$1: .*$2" "$train plain" "$train bad"
}
images=train-images-idx3-ubyte labels=t10k-labels-idx1-ubyte
corrupted $images 'images of 14 x 56; expected 28 x 28' idx 310 78400 100 14 56
corrupted $images '78399 bytes of data, but its header announces 78400' idx 310 78399 100 28 28
corrupted $images 'no items' idx 310 0 0 28 28
corrupted $images 'not an IDX file' true
corrupted $images 'not an IDX file' cat plain/$labels
corrupted $images.gz 'cut short' head -c 60 zipped/$images.gz
corrupted $labels '99 labels for 100 images' idx 007 99 99
corrupted $labels 'the label 10' idx 012 100 100

refused 'rank 0: missing: has no file' "$train missing" "$train missing"
refused 'rank 1: .*--hurry' "$train plain" "$train plain --hurry"
refused 'rank 1: .*"zip" is not a hook' "$train plain" "$train plain --hook zip"
refused 'rank 1: .*--seed 2.*rank 0 .*--seed 1' "$train plain" "$train plain --seed 2"
refused 'rank 1: .* 1 training .*rank 0 .* 100 training' "$train plain" "$train single"

mkdir words
for part in noun verb adj adv; do
  echo '00001740 03 n 01 entity 0 000 | that which is perceived' >words/data.$part
done
cp -r words torn
echo '00001930 45 n 01 thing 0 000 | a category that does not exist' >>torn/data.verb
server='parameter_server --servers 1 --data'
two=("$server words" "$server words")
refused '^parameter_server: rank 2: missing/data.noun: ' "${two[@]}" "$server missing"
refused 'rank 2: torn/data.verb: line 2 ' "${two[@]}" "$server torn"
refused 'rank 2: .*--steps 9,' "${two[@]}" "$server words --steps 9"
refused 'rank 0: --kill is 0' "$server words --kill 0" "${two[@]}"
refused 'need more than 2 ranks' "${two[@]}"

refused '^hello: .*ANTIPHON_TRANSPORT' 'env ANTIPHON_TRANSPORT=pigeon hello'
