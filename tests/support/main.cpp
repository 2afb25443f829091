#define BOOST_TEST_MODULE antiphon
#include <boost/test/unit_test.hpp>
