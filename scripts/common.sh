# shellcheck shell=bash
# What the scripts share. Sourcing it answers --help, and moves to the project's root.

for argument in "$@"; do
  if [[ $argument == -h || $argument == --help ]]; then
    sed -n '1d; /^#/!q; s/^# \?//p' "$0"
    exit
  fi
done

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# The libraries that every build needs. Boost.Test's package brings Boost's headers.
library_packages=(
  libasio-dev libboost-test-dev libcaf-dev libeigen3-dev libfmt-dev libhwy-dev libssl-dev
  libxxhash-dev nlohmann-json3-dev prometheus-cpp-dev robin-map-dev
)
# shellcheck disable=SC2034
build_packages=(
  "${library_packages[@]}" cmake dataset-fashion-mnist g++ iproute2 libcli11-dev libopenmpi-dev
  nftables ninja-build openmpi-bin pkgconf valgrind wordnet-base zlib1g-dev
)

stage() { echo "=== $1 (at $((SECONDS / 60)) min $((SECONDS % 60)) s)"; }

# Installs the given Debian packages, unless they are installed already.
install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian, so these are assumed to be installed: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    if [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]} > 0)) || return 0
  ((EUID == 0)) || as_root=(sudo)
  echo "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# make_environment FOLDER REQUIREMENTS makes a Python environment, unless FOLDER has it already.
make_environment() {
  ! cmp -s "$2" "$1/requirements.txt" || return 0
  echo "Installing the packages of $2 in $1"
  install_packages python3-dev python3-venv
  /usr/bin/python3 -m venv --clear "$1"
  "$1/bin/python" -m pip install -q --no-compile -r "$2"
  cp "$2" "$1/requirements.txt"
}

# An interpreter with torch and the tools of python/requirements.txt.
python_environment=$PWD/build/python-env
python=${ANTIPHON_PYTHON:-$python_environment/bin/python}

# PyPI's torch comes with CUDA's libraries, so this takes 6 GB.
install_python() {
  [[ -n ${ANTIPHON_PYTHON-} ]] || make_environment "$python_environment" python/requirements.txt
}

# Configures the release build to build the Python package too.
set_up_python() {
  install_python
  cmake --preset release --log-level=WARNING -U '_Python_*' -U 'NB_*' -U nanobind_DIR \
    -D ANTIPHON_BUILD_PYTHON=ON -D Python_EXECUTABLE="$python" >/dev/null
}

# build PRESET [TARGET...]
build() {
  local preset=$1
  shift
  cmake --preset "$preset" --log-level=WARNING >/dev/null
  cmake --build --preset "$preset" --parallel "$(nproc)" ${1:+--target} "$@"
}

# Installing Python is mostly a download, so it runs while the library compiles.
build_library_and_install_python() {
  install_python &
  build release antiphon
  wait $!
}

# Prints the URL of the Debian mirror that apt uses.
debian_mirror() {
  # shellcheck disable=SC2016
  apt-get indextargets --format '$(REPO_URI)' 'Release: bookworm' 'Identifier: Packages' | sed -n '1s|/$||p'
}

# make_bare_root FOLDER PACKAGE,PACKAGE... installs a minimal Debian in FOLDER.
make_bare_root() {
  debootstrap --variant=minbase --include="$2" bookworm "$1" "$(debian_mirror)" >/dev/null
  printf '%s localhost\n' 127.0.0.1 ::1 ::ffff:127.0.0.1 >"$1/etc/hosts"
}

# in_bare_root ROOT [FOLDER...] -- [NAME=VALUE...] COMMAND... runs COMMAND there, with no network but
# loopback. Each FOLDER of this machine is visible at its own path, read-only.
in_bare_root() {
  # shellcheck disable=SC2016
  unshare --mount --net --uts --pid --fork --mount-proc="$1/proc" sh -ec '
    ip link set lo up
    hostname localhost
    mount --rbind /dev "$0/dev"
    while [ "$1" != -- ]; do
      mkdir -p "$0$1"
      mount --bind -o ro "$1" "$0$1"
      shift
    done
    shift
    exec chroot "$0" env -i PATH=/usr/bin HOME=/root "$@"' "$@"
}

# Runs mpirun, with the options that it needs as root or for more ranks than cores.
run_ranks() {
  local ranks=$1 crowded=()
  shift
  local cores
  cores=$(lscpu --parse=socket,core | grep -v '^#' | sort -u | wc -l)
  ((ranks <= cores && ranks <= $(nproc))) || crowded=(--oversubscribe)
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 mpirun "${crowded[@]}" -n "$ranks" "$@"
}

# Sets `ranks` from --ranks, and `other_options` to the rest of the arguments.
take_ranks() {
  ranks=2
  other_options=()
  while (($# > 0)); do
    case $1 in
      --ranks) ranks=${2-} && shift ;;
      --ranks=*) ranks=${1#*=} ;;
      *) other_options+=("$1") ;;
    esac
    shift || true
  done
  if [[ ! $ranks =~ ^[1-9][0-9]*$ ]]; then
    echo "${0##*/}: --ranks is \"$ranks\"; expected a positive number" >&2
    exit 2
  fi
}
