# The C++ library and antiphon-info, with Open MPI and without CUDA. scripts/conda-package builds it.

package:
  name: libantiphon
  version: 0.1.0 # The test below fails if CMakeLists.txt has another version.

source:
  - path: ../..
    target_directory: antiphon
  # conda-forge has no CAF, so this package contains CAF's core library and headers.
  - url: ${{ env.get("CAF_URL", default="https://github.com/actor-framework/actor-framework/archive/0.17.6.tar.gz") }}
    sha256: e2bf5bd243f08bb7d8adde197cfe3e6d71314ed3378fe0692f8932f4c3b3928c
    target_directory: caf

build:
  number: 0
  script: build.sh

requirements:
  build:
    - ${{ compiler("cxx") }}
    - ${{ stdlib("c") }}
    - cmake
    - ninja
  host:
    - asio
    - eigen 3.*
    - fmt
    - libboost-devel
    - libhwy
    - nlohmann_json
    - openmpi
    - openssl
    - prometheus-cpp
    - tsl_robin_map
    - xxhash
  ignore_run_exports:
    from_package: [libboost-devel, xxhash] # Only their headers are used.
  run_exports:
    - ${{ pin_subpackage("libantiphon", upper_bound="x.x") }}

tests:
  - script:
      - pkg-config --exact-version=$PKG_VERSION antiphon
      - $CXX -std=c++20 antiphon/examples/hello.cpp $(pkg-config --cflags --libs antiphon) -o hello
      - mpirun --allow-run-as-root --oversubscribe -n 2 ./hello | grep "2 ranks"
      - mpirun --allow-run-as-root --oversubscribe -n 2 antiphon-info | grep "Every link works"
    files:
      source:
        - antiphon/examples/hello.cpp
    requirements:
      run:
        - ${{ compiler("cxx") }}
        - pkg-config

about:
  summary: Asynchronous collective communication for C++20, built from actors
