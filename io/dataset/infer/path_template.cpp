#include "io/dataset/infer/path_template.h"

#include <fmt/format.h>

#include <utility>

#include "io/dataset/labels/labels.h"
#include "io/dataset/labels/numbers.h"
#include "io/util/input_error.h"
#include "io/util/text.h"

namespace simclr {

PathTemplate::PathTemplate(std::string_view text) {
  const auto check = [](bool holds) {
    if (!holds) throw InputError("a path with columns in braces, as in {patient}/{image:05}.png");
  };
  for (; !text.empty(); text.remove_prefix(1)) {
    if (text.starts_with("{{") || text.starts_with("}}")) {
      text.remove_prefix(1);
    } else if (text[0] == '{' || text[0] == '}') {
      const size_t close = text.find('}');
      check(close != text.npos && close > 1);
      std::string_view name = text.substr(1, close - 1);
      Field field{std::exchange(end, {})};
      // A title may contain a colon too, as pandas' "Unnamed: 0" does.
      if (const size_t colon = name.rfind(':');
          colon != name.npos && name.find_first_not_of("0123456789d", colon + 1) == name.npos) {
        const std::string_view digits = name.substr(colon + 1, name.find('d', colon) - colon - 1);
        check(digits.empty() || (digits[0] == '0' && digits.size() <= 3));
        field.digits = whole_number(digits).value_or(0);
        name = name.substr(0, colon);
      }
      field.column = name;
      fields.push_back(std::move(field));
      text.remove_prefix(close);
      continue;
    }
    end += text[0];
  }
  check(!fields.empty());
}

std::string PathTemplate::fill(const std::vector<std::string_view>& cells,
                               bool mends_numbers) const {
  std::string path;
  for (size_t i = 0; i < fields.size(); ++i) {
    const int digits = fields[i].digits;
    const bool as_number =
        digits >= 0 || (mends_numbers && cells[i].find_first_of(".,") != std::string_view::npos);
    const std::optional<int64_t> number = as_number ? identifying_number(cells[i]) : std::nullopt;
    if (cells[i].empty() || (digits >= 0 && !number)) return {};
    path += fields[i].before;
    path += number ? fmt::format("{:0{}}", *number, std::max(digits, 1)) : cells[i];
  }
  path += end;
  std::ranges::replace(path, '\\', '/');
  return path;
}

std::optional<int64_t> identifying_number(std::string_view text) {
  const std::optional<SpeltNumber> number = parse_number(text);
  if (!number || !number->whole || number->may_be_thousands) return std::nullopt;
  const size_t exponent = text.find_first_of("eE");
  if (exponent == text.npos) return number->whole;
  const int64_t written = std::ranges::count_if(text.substr(0, exponent), is_digit);
  const bool has_all = number->mark != 0 && written >= std::ssize(std::to_string(*number->whole));
  return has_all ? number->whole : std::nullopt;
}

}  // namespace simclr
