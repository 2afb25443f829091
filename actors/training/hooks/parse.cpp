#include <antiphon/hooks.hpp>

#include "actors/training/bad_alloc.hpp"
#include "runtime/system/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace antiphon {
namespace {

/// Parses "name", "name(inner)" or "name(option=1,other=2)", in lower case and without blanks.
class HookParser {
 public:
  HookParser(std::string_view text, std::string_view original) : name_(text), original_(original) {
    if (const std::size_t open = text.find('('); open != std::string_view::npos) {
      if (text.back() != ')') {
        throw_syntax_error("its closing bracket is missing, or is not at the end");
      }
      name_ = text.substr(0, open);
      arguments_ = text.substr(open + 1, text.size() - open - 2);
    }
  }

  Hook read() {
    if (name_ == "f16" || name_ == "fp16") {
      return arguments_.empty() ? hooks::f16() : hooks::f16(inner());
    }
    if (name_ == "bf16") {
      return arguments_.empty() ? hooks::bf16() : hooks::bf16(inner());
    }
    split_options();
    Hook hook = read_with_options();
    if (!options_.empty()) {
      throw_syntax_error(fmt::format("{} has no option \"{}\"{}", name_, options_.begin()->first,
                                     known_.empty() ? "" : "; it has " + known_));
    }
    return hook;
  }

 private:
  Hook inner() const {
    if (std::ranges::count(arguments_, '(') > max_depth) {
      throw_syntax_error("it is nested too deeply");
    }
    return HookParser(arguments_, original_).read();
  }

  Hook read_with_options() {
    if (name_ == "topk") {
      hooks::TopKOptions options;
      take("fraction", options.fraction);
      return hooks::top_k(options);
    }
    if (name_ == "powersgd") {
      hooks::PowerSgdOptions options;
      take("rank", options.rank);
      take("start", options.start);
      take("seed", options.seed);
      return hooks::power_sgd(options);
    }
    if (name_ == "postlocalsgd") {
      hooks::PostLocalSgdOptions options;
      take("start", options.start);
      take("period", options.period);
      take("subgroup", options.subgroup);
      return hooks::post_local_sgd(options);
    }
    if (name_ != "allreduce" && name_ != "noop" && name_ != "int8") {
      throw_syntax_error(
          "expected allreduce, noop, f16, bf16, int8, topk, powersgd or postlocalsgd");
    }
    return name_ == "allreduce" ? hooks::all_reduce()
           : name_ == "noop"    ? hooks::noop()
                                : hooks::int8();
  }

  void split_options() {
    for (std::string_view rest = arguments_; !rest.empty();) {
      const std::string_view option = rest.substr(0, rest.find(','));
      rest.remove_prefix(std::min(option.size() + 1, rest.size()));
      const std::size_t equals = option.find('=');
      if (equals == std::string_view::npos) {
        throw_syntax_error(fmt::format("\"{}\" is not of the form option=value", option));
      }
      if (!options_.try_emplace(option.substr(0, equals), option.substr(equals + 1)).second) {
        throw_syntax_error(fmt::format("`{}` is given twice", option.substr(0, equals)));
      }
    }
  }

  template <class T>
  void take(std::string_view option, T& value) {
    known_ += fmt::format("{}{}", known_.empty() ? "" : ", ", option);
    if (const auto given = options_.extract(option)) {
      const auto number = parse_number<T>(given.mapped());
      if (!number) {
        throw_syntax_error(fmt::format("`{}` is \"{}\"; expected a {}", option, given.mapped(),
                                       std::integral<T> ? "count" : "number"));
      }
      value = *number;
    }
  }

  [[noreturn]] void throw_syntax_error(std::string_view problem) const {
    throw Error(ErrorCode::invalid_argument, "hooks::parse",
                fmt::format("\"{}\" is not a hook: {}", original_, problem));
  }

  static constexpr int max_depth = 8;

  std::string_view name_;
  std::string_view arguments_;
  std::string_view original_;
  /// The options that `take` has not consumed.
  std::map<std::string_view, std::string_view> options_;
  std::string known_;  ///< The names of the hook's options, for an error.
};

}  // namespace

Hook hooks::parse(std::string_view text) try {
  std::string plain = lowercase(trimmed(text));
  std::erase_if(plain, [](char letter) { return letter == ' ' || letter == '_'; });
  return HookParser(plain, text).read();
} catch (...) {
  std::rethrow_exception(current_failure("hooks::parse"));
}

Hook Hook::named(std::string_view text) { return hooks::parse(text); }

}  // namespace antiphon
