#include "app/cli/option_set.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <numeric>
#include <optional>

#include "io/util/input_error.h"

namespace simclr {
namespace {

template <class T>
std::optional<T> to_number(std::string_view text) {
  while (text.starts_with(' ') || text.starts_with('+')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

bool contains(Range range, double value) {
  return (range.excludes_low ? value > range.low : value >= range.low) && value <= range.high;
}

// A bound that only the number's type sets is named only to a value that has met it.
std::string describe(Range range, double refused) {
  constexpr double kPracticallyNone = 1e18;
  const std::string low =
      fmt::format("{} {}", range.excludes_low ? "above" : "of at least", range.low);
  const bool names_high = range.high < kPracticallyNone || refused >= range.high;
  return names_high ? fmt::format("{} and at most {}", low, range.high) : low;
}

double parse_real(std::string_view text, Range range) {
  const double value = to_number<double>(text).value_or(NAN);
  if (!contains(range, value)) throw InputError("a number " + describe(range, value));
  return value;
}

// 100.0 and 1e3 are whole numbers too.
int64_t parse_whole(std::string_view text, Range range) {
  std::optional<int64_t> value = to_number<int64_t>(text);
  const double real = to_number<double>(text).value_or(NAN);
  if (!value && real == std::floor(real) && std::abs(real) < 0x1p53)
    value = static_cast<int64_t>(real);
  if (!value || !contains(range, real)) throw InputError("a whole number " + describe(range, real));
  return *value;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t end = text.find(separator); end != std::string_view::npos;
       end = text.find(separator)) {
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  parts.push_back(text);
  return parts;
}

// A bare number is refused: Slurm would read it as minutes, and most programs as seconds.
double parse_duration(std::string_view text) {
  const auto part = [](std::string_view digits) {
    const double value = to_number<double>(digits).value_or(NAN);
    return value >= 0 ? value : NAN;
  };
  double seconds = NAN;
  const size_t unit =
      text.empty() ? std::string_view::npos : std::string_view("smhd").find(text.back());
  if (const auto clock = split(text, ':'); clock.size() == 3) {
    const auto days = split(clock[0], '-');
    const double hours = days.size() == 2 ? 24 * part(days[0]) + part(days[1]) : part(clock[0]);
    seconds = (hours * 60 + part(clock[1])) * 60 + part(clock[2]);
  } else if (unit != std::string_view::npos) {
    seconds = part(text.substr(0, text.size() - 1)) * std::array{1, 60, 3600, 86400}[unit];
  }
  if (!contains(above(0, 1e9), seconds))
    throw InputError("a time such as 90s, 45m, 2h or HH:MM:SS");
  return seconds;
}

std::string with_home(const std::string& path) {
  const char* home = std::getenv("HOME");
  return home != nullptr && (path == "~" || path.starts_with("~/")) ? home + path.substr(1) : path;
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced =
          diagonal + (std::tolower(static_cast<unsigned char>(letter)) == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

Option& Option::by_default(std::string text) {
  default_text = std::move(text);
  return *this;
}

Option& Option::optional() {
  value = [this, inner = value] { return source == Source::kDefault ? Value{} : inner(); };
  return by_default("");
}

Option& Option::required() {
  is_required = true;
  return by_default("");
}

std::vector<std::string> OptionSet::groups() const {
  std::vector<std::string> groups;
  for (const Option& option : options_) {
    if (std::find(groups.begin(), groups.end(), option.group) == groups.end())
      groups.push_back(option.group);
  }
  return groups;
}

Option& OptionSet::add(std::string name, std::string placeholder, std::string help,
                       std::function<void(const std::string&)> parse,
                       std::function<Option::Value()> value) {
  std::string default_text = to_text(value());
  return options_.emplace_back(Option{.name = std::move(name),
                                      .group = group_,
                                      .placeholder = std::move(placeholder),
                                      .help = std::move(help),
                                      .default_text = std::move(default_text),
                                      .parse = std::move(parse),
                                      .value = std::move(value)});
}

Option& OptionSet::flag(std::string name, bool& field, std::string help) {
  const auto parse = [&field](const std::string& text) {
    if (text != "true" && text != "false") throw InputError("true or false");
    field = text == "true";
  };
  return add(std::move(name), "", std::move(help), parse, [&field] { return field; })
      .by_default("");
}

Option& OptionSet::text(std::string name, std::string& field, std::string placeholder,
                        std::string help) {
  const auto parse = [&field](const std::string& text) {
    // An empty value is usually a shell variable that was never set.
    if (text.empty() || text.find('\0') != std::string::npos) throw InputError("a value");
    field = text;
  };
  return add(std::move(name), std::move(placeholder), std::move(help), parse,
             [&field] { return field.empty() ? Option::Value{} : field; });
}

Option& OptionSet::path(std::string name, std::string& field, std::string placeholder,
                        std::string help) {
  Option& option = text(std::move(name), field, std::move(placeholder), std::move(help));
  option.is_path = true;
  option.parse = [inner = option.parse](const std::string& typed) { inner(with_home(typed)); };
  return option;
}

Option& OptionSet::number(std::string name, int& field, Range range, std::string help) {
  range.high = std::min<double>(range.high, std::numeric_limits<int>::max());
  return add(
      std::move(name), "N", std::move(help),
      [&field, range](const std::string& text) {
        field = static_cast<int>(parse_whole(text, range));
      },
      [&field] { return int64_t{field}; });
}

Option& OptionSet::number(std::string name, int64_t& field, Range range, std::string help) {
  range.high = std::min(range.high, 0x1p63);
  return add(
      std::move(name), "N", std::move(help),
      [&field, range](const std::string& text) { field = parse_whole(text, range); },
      [&field] { return field; });
}

Option& OptionSet::number(std::string name, double& field, Range range, std::string help) {
  return add(
      std::move(name), "X", std::move(help),
      [&field, range](const std::string& text) { field = parse_real(text, range); },
      [&field] { return field; });
}

Option& OptionSet::per_channel(std::string name, ChannelValues& field, Range range,
                               std::string help) {
  const auto parse = [&field, range](const std::string& text) {
    std::vector<double> values;
    if (text != "auto") {
      for (const std::string_view part : split(text, ',')) {
        values.push_back(to_number<double>(part).value_or(NAN));
        if (contains(range, values.back())) continue;
        throw InputError(fmt::format("auto, or numbers {} for pixels that are scaled to 0..1",
                                     describe(range, values.back())));
      }
    }
    if (values.size() > kMaxChannels)
      throw InputError(fmt::format("at most {} numbers, one for each channel", kMaxChannels));
    field = ChannelValues(values);
  };
  return add(std::move(name), "LIST", std::move(help), parse, [&field]() -> Option::Value {
    if (field.is_auto()) return field.text();
    return std::vector(field.values().begin(), field.values().end());
  });
}

Option& OptionSet::duration(std::string name, double& seconds, std::string help) {
  return add(
      std::move(name), "TIME", std::move(help),
      [&seconds](const std::string& text) { seconds = parse_duration(text); },
      [&seconds] { return fmt::format("{}s", seconds); });
}

Option& OptionSet::choice(std::string name, std::span<const std::string_view> names,
                          std::string help, const std::function<size_t()>& get,
                          const std::function<void(size_t)>& put) {
  const auto parse = [names, put](const std::string& text) {
    const auto found = std::find(names.begin(), names.end(), text);
    if (found == names.end()) throw InputError(fmt::format("one of {}", fmt::join(names, ", ")));
    put(found - names.begin());
  };
  help += fmt::format(": {}", fmt::join(names, ", "));
  return add(std::move(name), "NAME", std::move(help), parse,
             [names, get] { return std::string(names[get()]); });
}

const Option* OptionSet::find(std::string_view name) const {
  const auto found = std::find_if(options_.begin(), options_.end(),
                                  [&](const Option& option) { return option.name == name; });
  return found == options_.end() ? nullptr : &*found;
}

const Option& OptionSet::at(std::string_view name) const {
  const Option* option = find(name);
  if (option == nullptr) throw std::logic_error(fmt::format("no option is called {}", name));
  return *option;
}

void OptionSet::set(std::string_view name, const std::string& text, Source source,
                    const std::string& where) {
  Option& option = at(name);
  try {
    option.parse(text);
  } catch (const InputError& expected) {
    throw InputError(fmt::format("{} needs {}, not '{}'", where, expected.what(), text));
  }
  option.source = source;
}

std::string OptionSet::suggestion(std::string_view unknown, std::string_view prefix) const {
  std::vector<std::string_view> names;
  names.reserve(options_.size());
  for (const Option& option : options_) names.emplace_back(option.name);
  const std::string_view best = nearest(unknown, names);
  return best.empty() ? "" : fmt::format("; did you mean {}{}?", prefix, best);
}

std::string to_text(const Option::Value& value) {
  struct Writer {
    std::string operator()(std::monostate) const { return ""; }
    std::string operator()(bool flag) const { return flag ? "true" : "false"; }
    std::string operator()(int64_t whole) const { return std::to_string(whole); }
    std::string operator()(double real) const { return fmt::format("{}", real); }
    std::string operator()(const std::string& text) const { return text; }
    std::string operator()(const std::vector<double>& list) const {
      return fmt::format("{}", fmt::join(list, ","));
    }
  };
  return std::visit(Writer{}, value);
}

std::string_view nearest(std::string_view unknown, std::span<const std::string_view> candidates) {
  std::string_view best;
  size_t least = unknown.size() / 3 + 2;
  for (const std::string_view candidate : candidates) {
    const bool shortened =
        unknown.size() >= 3 && (candidate.starts_with(unknown) || unknown.starts_with(candidate));
    const size_t distance = std::min<size_t>(edit_distance(unknown, candidate), shortened ? 2 : 99);
    if (distance >= least) continue;
    least = distance;
    best = candidate;
  }
  return best;
}

}  // namespace simclr
