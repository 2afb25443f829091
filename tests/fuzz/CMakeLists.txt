# Without libFuzzer, the fuzzers are only compiled, so that the linter sees them.
add_library(fuzz_bytes OBJECT bytes.cpp)
add_library(fuzz_checkpoint OBJECT checkpoint.cpp)
add_library(fuzz_frames OBJECT frames.cpp)
target_link_libraries(fuzz_bytes PRIVATE antiphon_objects)
target_link_libraries(fuzz_checkpoint PRIVATE antiphon_objects)
target_link_libraries(fuzz_frames PRIVATE antiphon_objects)

function(add_fuzzer name runs)
  add_executable(fuzz-${name})
  target_link_libraries(fuzz-${name} PRIVATE fuzz_${name} simulator antiphon_objects)
  target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
  add_test(NAME fuzz.${name} COMMAND fuzz-${name} -seed=1 -runs=${runs} -len_control=0 -verbosity=0 -print_funcs=0 ${ARGN})
endfunction()

if(ANTIPHON_BUILD_FUZZERS)
  # Coverage, without the tracing of comparisons, which would slow the other tests.
  target_compile_options(antiphon_objects PRIVATE -fsanitize-coverage=inline-8bit-counters,pc-table)
  add_fuzzer(bytes 100000 -max_len=512)
  add_fuzzer(checkpoint 10000 -max_len=33)
  add_fuzzer(frames 2000 -max_len=49)
endif()
