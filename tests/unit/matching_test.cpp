#include "actors/rank/matching/posted_receives.hpp"
#include "actors/rank/matching/unexpected_queue.hpp"
#include "tests/support/check.hpp"

namespace test {
namespace {

using namespace antiphon;  // NOLINT(google-build-using-namespace)

/// Messages whose items are their serial numbers.
struct Messages {
  void add(int source, int tag, Context context = world_context) {
    ++serial;
    unexpected.add({context, context, source, Tag{tag}, static_cast<std::uint64_t>(serial)}).item =
        serial;
  }
  /// 0 if there is none.
  int take(const SourceFilter& from, TagFilter tag, Context context = world_context) {
    auto* const entry = unexpected.find(context, from, tag);
    if (entry == nullptr) {
      return 0;
    }
    unexpected.end_turn(*entry, tag);
    const int item = entry->item;
    unexpected.remove(*entry);
    return item;
  }

  UnexpectedQueue<int> unexpected;
  int serial = 0;
};

std::shared_ptr<ReceiveOperation> post(PostedReceives& posted, SourceFilter from, TagFilter tag) {
  static std::uint64_t serial = 0;
  auto receive = std::make_shared<ReceiveOperation>();
  receive->from = std::move(from);
  receive->tag = tag;
  receive->serial = ++serial;
  posted.add(*receive);
  return receive;
}

BOOST_AUTO_TEST_SUITE(matching)

BOOST_FIXTURE_TEST_CASE(a_message_is_found_by_each_pattern_that_it_matches_and_no_other, Messages) {
  add(1, 5);
  add(1, 6);
  add(1, 5);
  add(2, 5, 99);
  CHECK_EQ(take(2, any_tag), 0);
  CHECK_EQ(take(any_source, Tag{7}), 0);
  CHECK_EQ(take({0, 2}, Tag{5}), 0);
  CHECK_EQ(take({0, 1}, Tag{6}), 2);
  CHECK_EQ(take(any_source, any_tag), 1);
  CHECK_EQ(take(1, Tag{5}), 3);
  CHECK_EQ(take(any_source, Tag{5}, 99), 4);
  CHECK(unexpected.empty());
}

BOOST_FIXTURE_TEST_CASE(senders_take_turns_for_each_tag_whatever_happens_to_the_others, Messages) {
  for (const int source : {1, 1, 1, 2, 2, 2}) {
    add(source, 5);
  }
  for (const int expected : {1, 4, 2, 5, 3, 6}) {
    CHECK_EQ(take(any_source, Tag{5}), expected);
    add(1, 6);
    CHECK_EQ(take(any_source, Tag{6}), serial);
  }
}

BOOST_FIXTURE_TEST_CASE(a_message_that_is_put_back_regains_its_place, Messages) {
  for (int index = 0; index < 4; ++index) {
    add(1, 5);
  }
  CHECK(take(1, Tag{5}) == 1 && take(1, Tag{5}) == 2);
  unexpected.add({world_context, world_context, 1, Tag{5}, 1}).item = 1;
  unexpected.add({world_context, world_context, 1, Tag{5}, 2}).item = 2;
  for (const int expected : {1, 2, 3, 4}) {
    CHECK_EQ(take(1, any_tag), expected);
  }
}

// A search through the queue would take 10^10 steps here, and never end under ctest.
BOOST_FIXTURE_TEST_CASE(the_last_of_many_is_found_without_a_search, Messages) {
  constexpr int many = 150'000;
  for (int tag = 1; tag <= many; ++tag) {
    add(tag % 3, tag);
  }
  int tag = many;
  while (tag > 0 && take(any_source, Tag{tag}) == tag) {
    --tag;
  }
  CHECK(unexpected.empty());
}

BOOST_AUTO_TEST_CASE(the_earliest_posted_receive_of_any_kind_matches_first) {
  PostedReceives posted;
  const auto other_tag = post(posted, any_source, Tag{6});
  const auto other_sources = post(posted, {0, 2}, any_tag);
  const std::vector in_order{post(posted, any_source, any_tag), post(posted, {1, 2}, Tag{5}),
                             post(posted, 1, any_tag), post(posted, any_source, Tag{5}),
                             post(posted, 1, Tag{5})};
  CHECK(posted.first_match(99, 1, Tag{5}) == nullptr);
  for (const auto& receive : in_order) {
    CHECK(posted.first_match(world_context, 1, Tag{5}) == receive.get());
    posted.remove(*receive);
  }
  CHECK(posted.first_match(world_context, 1, Tag{5}) == nullptr);
  CHECK(posted.all() == std::vector{other_tag.get(), other_sources.get()});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace test
