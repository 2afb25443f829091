"""Compiles and runs the code blocks of one page of the manual: run_snippets.py PAGE PREFIX.

What happens to a block depends on its language and title:

    any, title="NAME"     is saved as that file. If examples/ has the name, the two must be equal
    sh, title="Run"       runs, in a network namespace with only loopback
    text, title="Output"  each line must be in the output of the last "Run"; "..." matches any text
    cpp                   runs on each of three ranks, with the variables `world` and `runtime`
    python                runs on each of two ranks, after the page's earlier blocks
    sh                    installs something or needs a cluster, so it only gets shellcheck
    text                  is not code
"""

import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]
SKIPPED = 77
BLOCK = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```$', re.DOTALL | re.MULTILINE)

# The PID namespace ends any process that a snippet leaves in the background.
UNSHARE = ["unshare", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
if os.geteuid() != 0:
    UNSHARE.append("--map-root-user")

# A fragment that mentions the key gets the value's headers.
HEADERS = {
    "": ["antiphon/antiphon.hpp", "algorithm", "iostream"],
    "asio::": ["antiphon/asio.hpp", "asio.hpp"],
    "caf::": ["antiphon/caf.hpp", "caf/all.hpp"],
    "cuda_buffer": ["antiphon/cuda.hpp"],
    "Metrics": ["antiphon/metrics.hpp"],
    "rpc::": ["antiphon/rpc.hpp"],
}
CPP_PROGRAM = """
using namespace antiphon;
using namespace std::chrono_literals;
int main() {
  run_local(3, [](Group world, Runtime& runtime) {
%s
  });
}
"""


def run(script):
    """Runs a Bash script in the current folder, and returns its output."""
    # Open MPI names its files in /dev/shm by process id, and those repeat across PID namespaces.
    set_up = "set -e; ip link set lo up; hostname localhost; mount -t tmpfs tmpfs /dev/shm\n"
    result = subprocess.run(
        [*UNSHARE, "bash", "-c", set_up + script], stdout=subprocess.PIPE, text=True
    )
    print(script, result.stdout, sep="", flush=True)
    result.check_returncode()
    return result.stdout


def save(name, code):
    Path(name).write_text(code)
    for example in (ROOT / "examples").rglob(name):
        if name != "CMakeLists.txt" and code != example.read_text():
            sys.exit(f"the page's {name} differs from {example}")


def check_output(expected, output):
    for line in expected.splitlines():
        pattern = ".*".join(map(re.escape, line.split("...")))
        if not re.search(f"^{pattern}$", output, re.MULTILINE):
            sys.exit(f"the output lacks the line: {line}")


def run_cpp(fragments):
    body = "".join(f"{{\n{each}}}\n" for each in fragments)
    headers = [header for word, some in HEADERS.items() if word in body for header in some]
    includes = "".join(f"#include <{header}>\n" for header in headers)
    Path("fragments.cpp").write_text(includes + CPP_PROGRAM % body)
    caf = "-lcaf_core" if "caf::" in body else ""
    run(f"g++ -std=c++20 fragments.cpp $(pkg-config --cflags --libs antiphon) {caf}\n./a.out\n")


def run_python(fragments):
    Path("fragments.py").write_text("\n".join(fragments))
    run(f"{ROOT}/tests/gpu/ranks.sh 2 python fragments.py\n")


def check_shell(fragments):
    script = "".join(fragments)
    checks = ["shellcheck", "--shell=bash", "--severity=error", "-"]
    subprocess.run(checks, input=script, text=True, check=True)
    for name in re.findall(r"\bscripts/[\w-]+", script):
        if not os.access(ROOT / name, os.X_OK):
            sys.exit(f"there is no {name}")


def check_page(text):
    blocks = BLOCK.findall(text)
    if 2 * len(blocks) != text.count("```"):
        sys.exit("a code block is indented, or has an unknown attribute")
    fragments = defaultdict(list)
    output = ""
    for language, title, code in blocks:
        if (language, title) == ("sh", "Run"):
            output = run(code)
        elif (language, title) == ("text", "Output"):
            check_output(code, output)
        elif title:
            save(title, code)
        elif language != "text":
            fragments[language].append(code)
    for language, some in fragments.items():
        {"cpp": run_cpp, "python": run_python, "sh": check_shell}[language](some)


def main():
    page, prefix = map(Path, sys.argv[1:])
    if subprocess.run([*UNSHARE, "true"]).returncode != 0:
        print("SKIPPED: namespaces cannot be made here")
        sys.exit(SKIPPED)
    text = page.read_text()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(
            PATH=f"{prefix}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin",
            PKG_CONFIG_PATH=str(next(prefix.rglob("pkgconfig"))),
            CMAKE_PREFIX_PATH=str(prefix),
            TMPDIR=folder,
            OMPI_ALLOW_RUN_AS_ROOT="1",
            OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1",
            OMPI_MCA_rmaps_base_oversubscribe="1",
        )
        check_page(text)


if __name__ == "__main__":
    main()
