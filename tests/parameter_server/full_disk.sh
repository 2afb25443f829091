#!/usr/bin/env bash
# Runs a command with a file system of one megabyte at $ANTIPHON_TEST_SMALL_DISK, in a mount
# namespace of its own. Exits with 77 if this machine allows no such namespace.
set -euo pipefail

ANTIPHON_TEST_SMALL_DISK=$(mktemp -d)
export ANTIPHON_TEST_SMALL_DISK
trap 'rmdir "$ANTIPHON_TEST_SMALL_DISK"' EXIT

# shellcheck disable=SC2016 # The inner shell expands these.
with_disk='mount -t tmpfs -o size=1m tmpfs "$ANTIPHON_TEST_SMALL_DISK" && "$@"'
unshare --map-root-user --mount sh -c "$with_disk" sh true || exit 77
unshare --map-root-user --mount sh -c "$with_disk" sh "$@"
