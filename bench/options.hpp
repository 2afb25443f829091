#pragma once

#include <antiphon/data_type.hpp>

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace bench {

struct Options {
  std::string device = "cpu";
  std::vector<std::string> operations;
  std::vector<std::string> scenarios;
  std::vector<std::size_t> sizes{8,         64,      1 << 10, 4 << 10,  16 << 10, 64 << 10,
                                 256 << 10, 1 << 20, 4 << 20, 16 << 20, 64 << 20, 128 << 20};
  std::string type = "f32";
  std::string buffers = "heap";
  std::string group = "world";
  std::string only;
  std::vector<std::string> against{"blocking", "nonblocking"};
  std::size_t offset = 0;
  double seconds = 0.3;
  double waiting = 0;
  std::filesystem::path json;
  std::filesystem::path baseline;
};

inline std::map<std::string, antiphon::DataType> types() {
  using antiphon::DataType;
  return {{"f32", DataType::f32},
          {"f64", DataType::f64},
          {"i32", DataType::i32},
          {"f16", DataType::f16},
          {"bf16", DataType::bf16}};
}

// The comparisons with MPI and with NCCL. Each returns the exit status.

int compare_with_mpi(Options options);
int compare_with_nccl(const Options& options);

std::vector<std::string> operation_names();
std::vector<std::string> scenario_names();

}  // namespace bench
