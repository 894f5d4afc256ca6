// A command's options, each declared once and bound to a field. The command line, config files,
// --help and the record of a run all work from this one list.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "app/cli/channel_values.h"

namespace simclr {

// Later sources win.
enum class Source : uint8_t { kDefault, kConfig, kCommandLine };

struct Option {
  // Nothing, for an option that is not in use.
  using Value =
      std::variant<std::monostate, bool, int64_t, double, std::string, std::vector<double>>;

  // For a default that is worked out later: what --help says in its place.
  Option& by_default(std::string text);
  // Without a default: the option has no value unless it is given.
  Option& optional();
  Option& required();

  std::string name;
  std::string group;
  std::string placeholder;  // empty for a flag
  std::string help;
  std::string default_text;
  bool is_recorded = true;           // by write_config
  std::function<bool()> is_implied;  // if it is set and says so, write_config leaves the option out
  bool is_path = false;
  bool is_required = false;
  bool is_positional = false;
  Source source = Source::kDefault;
  // Throws InputError with what it expected, as in "a number from 0 to 1".
  std::function<void(const std::string&)> parse;
  std::function<Value()> value;
};

struct Range {
  double low;
  double high;
  bool excludes_low = false;
};
constexpr Range above(double low, double high = 1e30) { return {low, high, true}; }
constexpr Range at_least(double low, double high = 1e30) { return {low, high}; }
inline constexpr Range kProbability{0, 1};

// The fields must outlive the set. Their values when they are declared are the defaults.
class OptionSet {
 public:
  // For the options declared from here on.
  void group(std::string name) { group_ = std::move(name); }

  Option& flag(std::string name, bool& field, std::string help);
  Option& path(std::string name, std::string& field, std::string placeholder, std::string help);
  Option& text(std::string name, std::string& field, std::string placeholder, std::string help);
  Option& number(std::string name, int& field, Range range, std::string help);
  Option& number(std::string name, int64_t& field, Range range, std::string help);
  Option& number(std::string name, double& field, Range range, std::string help);
  Option& per_channel(std::string name, ChannelValues& field, Range range, std::string help);
  Option& duration(std::string name, double& seconds, std::string help);

  // names[i] stands for the enumerator of value i.
  template <class Enum>
  Option& choice(std::string name, Enum& field, std::span<const std::string_view> names,
                 std::string help) {
    return choice(
        std::move(name), names, std::move(help), [&field] { return static_cast<size_t>(field); },
        [&field](size_t index) { field = static_cast<Enum>(index); });
  }

  // `where` names the place in errors, as in "--lr" or "run.toml, line 3: lr". Throws InputError.
  void set(std::string_view name, const std::string& text, Source source, const std::string& where);
  Source source(std::string_view name) const { return at(name).source; }
  bool given(std::string_view name) const { return source(name) != Source::kDefault; }

  const std::deque<Option>& all() const { return options_; }
  // In the order in which they were first named.
  std::vector<std::string> groups() const;
  const Option* find(std::string_view name) const;
  const Option& at(std::string_view name) const;
  Option& at(std::string_view name) { return const_cast<Option&>(std::as_const(*this).at(name)); }
  // "; did you mean ...?", or empty if no option is close.
  std::string suggestion(std::string_view unknown, std::string_view prefix) const;

 private:
  Option& add(std::string name, std::string placeholder, std::string help,
              std::function<void(const std::string&)> parse, std::function<Option::Value()> value);
  Option& choice(std::string name, std::span<const std::string_view> names, std::string help,
                 const std::function<size_t()>& get, const std::function<void(size_t)>& put);

  std::deque<Option> options_;
  std::string group_;
};

template <class Enum>
constexpr std::string_view name_of(Enum value, std::span<const std::string_view> names) {
  return names[static_cast<size_t>(value)];
}

// As a user would type it.
std::string to_text(const Option::Value& value);

// The candidate that `unknown` was probably meant to be, or empty.
std::string_view nearest(std::string_view unknown, std::span<const std::string_view> candidates);

}  // namespace simclr
