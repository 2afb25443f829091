#include "tests/support/check.hpp"
#include "tests/support/process.hpp"
#include "transport/bootstrap/host_list.hpp"
#include "transport/bootstrap/launcher.hpp"

#include <list>

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

using Variables = std::vector<std::pair<const char*, const char*>>;

Placement placement_under(const Variables& variables, const RuntimeOptions& options = {}) {
  std::list<ScopedVariable> set;
  for (const auto& [name, value] : variables) {
    set.emplace_back(name, value);
  }
  return find_placement(options);
}

BOOST_AUTO_TEST_SUITE(launcher)

BOOST_AUTO_TEST_CASE(the_innermost_launcher_wins_and_options_beat_all) {
  Variables variables{{"SLURM_PROCID", "1"}, {"SLURM_NTASKS", "9"}, {"MASTER_PORT", "7"}};
  CHECK_EQ(placement_under(variables).rank, 1);
  variables.insert(variables.end(), {{"PMI_RANK", "2"}, {"PMI_SIZE", "8"}});
  CHECK_EQ(placement_under(variables).rank, 2);
  variables.insert(
      variables.end(),
      {{"OMPI_COMM_WORLD_RANK", "3"}, {"OMPI_COMM_WORLD_SIZE", "7"}, {"WORLD_SIZE", "6"}});
  CHECK_EQ(placement_under(variables).size, 7);
  variables.insert(variables.end(), {{"RANK", "4"}, {"MASTER_ADDR", "node1"}});
  const Placement plain = placement_under(variables);
  CHECK(plain.rank == 4 && plain.size == 6 && plain.address == "node1" && plain.port == 7);
  const Placement told = placement_under(
      variables, {.rank = 0, .world_size = 2, .master_address = "::1", .master_port = 8});
  CHECK(told.rank == 0 && told.size == 2 && told.address == "::1" && told.port == 8);
}

BOOST_AUTO_TEST_CASE(under_torchrun_the_port_differs_from_that_of_its_store) {
  Variables variables{{"RANK", "1"},
                      {"WORLD_SIZE", "2"},
                      {"LOCAL_WORLD_SIZE", "2"},
                      {"TORCHELASTIC_RUN_ID", "none"}};
  variables.emplace_back("MASTER_PORT", "29500");
  CHECK(placement_under(variables).port == 30'500 && placement_under(variables).one_host == true);
  variables.back().second = "65000";
  CHECK(placement_under(variables).port == 64'000);
  variables.emplace_back("ANTIPHON_MASTER_PORT", "1234");
  CHECK(placement_under(variables).port == 1234);
}

BOOST_AUTO_TEST_CASE(under_slurm_the_ranks_meet_on_the_first_node_at_a_port_of_the_step) {
  Variables variables{{"SLURM_PROCID", "3"},
                      {"SLURM_NTASKS", "4"},
                      {"SLURM_JOB_ID", "812"},
                      {"SLURM_JOB_NODELIST", "gpu[03-05,09],cpu1"},
                      {"ENVIRONMENT", "BATCH"}};
  CHECK_EQ(placement_under(variables).size, 1);  // The batch script itself.
  variables.emplace_back("SLURM_STEP_ID", "0");
  const Placement first = placement_under(variables);
  CHECK(first.size == 4 && first.address == "gpu03" && first.port && !first.one_host);
  variables.back().second = "1";
  CHECK(placement_under(variables).port != first.port);

  using Names = std::vector<std::string>;
  CHECK_EQ(first.other_hosts, Names{"gpu04", "gpu05", "gpu09", "cpu1"});
  CHECK_EQ(expand_host_list("rack[2,4]-n[9-10].ib,x"),
           Names{"rack2-n9.ib", "rack2-n10.ib", "rack4-n9.ib", "rack4-n10.ib", "x"});
  for (const char* malformed :
       {"n[1", "n[2-1]", "n[a]", "n[]", "a,,b", "n[0-18446744073709551615]"}) {
    CHECK_EQ(expand_host_list(malformed), Names{});
  }
}

BOOST_AUTO_TEST_CASE(a_rank_without_a_size_or_a_size_without_a_rank_is_an_error) {
  const auto under = [](const Variables& variables) {
    return [=] { return placement_under(variables); };
  };
  CHECK_FAILS(under({{"WORLD_SIZE", "4"}}), invalid_argument, "WORLD_SIZE is \"4\"", "rank");
  CHECK_FAILS(under({{"WORLD_SIZE", "4"}, {"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "1"}}),
              invalid_argument, "WORLD_SIZE");
  CHECK_FAILS(under({{"RANK", "0"}}), invalid_argument, "RANK is \"0\"", "world size");
  CHECK_FAILS(under({{"RANK", "4"}, {"WORLD_SIZE", "4"}}), invalid_argument, "RANK is \"4\"",
              "0 to 3");
  CHECK_FAILS(under({{"RANK", "0"}, {"WORLD_SIZE", "2"}, {"MASTER_PORT", "http"}}),
              invalid_argument, "MASTER_PORT");
  CHECK_FAILS([] { return Runtime::launch({.rank = 0}); }, invalid_argument, "`rank`");
  CHECK_FAILS([] { return Runtime::launch({.rank = 0, .world_size = 2}); }, invalid_argument,
              "MASTER_ADDR");
  CHECK_FAILS([] { return Runtime::launch({.master_port = 1}); }, invalid_argument,
              "`master_port` is set");
  CHECK_EQ(placement_under({{"WORLD_SIZE", "1"}}).size, 1);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
