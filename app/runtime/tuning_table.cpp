#include "app/runtime/tuning_table.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <set>
#include <sstream>
#include <system_error>
#include <utility>
#include <vector>

#include "app/cli/console.h"
#include "io/util/file_system.h"
#include "io/util/text.h"

namespace simclr {
namespace {

constexpr std::string_view kMagic = "simclr-tuning";
constexpr int kVersion = 1;
constexpr size_t kLargestTable = 1 << 20;
constexpr std::array<std::string_view, 3> kTypeNames = {"fp32", "bf16", "fp16"};  // by DType
constexpr std::array<std::string_view, 4> kKeyLines = {"gpu", "architecture", "multiprocessors",
                                                       "precision"};
constexpr auto kRowLayout = "{:<8} {:>7} {:>6} {:>5} {:>8} {:>7} {:>4} {:>6}  {:<16} {:>6}";
constexpr size_t kRowWords = 10;

using LineWords = std::vector<std::string>;

// Without the comment.
LineWords words_of(std::string_view line) {
  std::istringstream stream{std::string(trimmed(line.substr(0, line.find('#'))))};
  LineWords words;
  for (std::string word; stream >> word;) words.push_back(word);
  return words;
}

std::string content_of(const TuningTable& table,
                       const std::map<cuda::ConvProblem, std::string>& notes) {
  const TuningKey& key = table.key;
  std::string text =
      fmt::format("{} {}\ngpu {}\narchitecture sm_{}\nmultiprocessors {}\nprecision {}\n\n", kMagic,
                  kVersion, fmt::join(words_of(key.gpu), " "), key.capability, key.multiprocessors,
                  kTypeNames[static_cast<int>(key.type)]);
  text += fmt::format(kRowLayout, "# pass", "images", "height", "width", "channels", "filters",
                      "size", "stride", "kernel", "splits");
  for (const auto& [problem, choice] : table.rows) {
    const auto& [in, filters, size, stride] = problem.shape;
    text += '\n' + fmt::format(kRowLayout, cuda::pass_name(problem.pass), in.n, in.h, in.w, in.c,
                               filters, size, stride, choice.kernel, choice.splits);
    if (const auto note = notes.find(problem); note != notes.end()) text += "  # " + note->second;
  }
  return text + '\n';
}

// Of what the table says: spacing, comments and the order of rows do not count.
std::string checksum_of(const TuningTable& table) {
  const std::string content = content_of(table, {});
  return fmt::format("{:08x}",
                     crc32_z(0, reinterpret_cast<const Bytef*>(content.data()), content.size()));
}

int number_in(std::string_view word, std::string_view what, int least = 1) {
  constexpr int kMost = 1 << 30;
  int value = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  if (error != std::errc() || end != word.data() + word.size() || value < least || value > kMost) {
    throw InputError(
        fmt::format("{} is '{}', not a whole number from {} to {}", what, word, least, kMost));
  }
  return value;
}

void read_version(const LineWords& words) {
  if (words.size() != 2 || words[0] != kMagic) {
    throw InputError(
        fmt::format("this is not a tuning table, which is UTF-8 text that starts with '{} {}'",
                    kMagic, kVersion));
  }
  const int version = number_in(words[1], "the format version");
  if (version > kVersion) {
    throw InputError(fmt::format("the format version is {}, and this program reads up to {}",
                                 version, kVersion));
  }
}

void read_key_line(const LineWords& words, TuningKey& key) {
  const std::string& name = words[0];
  if (words.size() < 2 || (words.size() > 2 && name != "gpu"))
    throw InputError(fmt::format("'{}' needs one value", name));
  const std::string& value = words[1];
  if (name == "gpu") {
    key.gpu = fmt::format("{}", fmt::join(words.begin() + 1, words.end(), " "));
  } else if (name == "architecture") {
    if (!value.starts_with("sm_"))
      throw InputError(fmt::format("the architecture is '{}', not a name such as sm_90", value));
    key.capability = number_in(value.substr(3), "the architecture's number");
  } else if (name == "multiprocessors") {
    key.multiprocessors = number_in(value, name);
  } else {
    const auto* type = std::ranges::find(kTypeNames, value);
    if (type == kTypeNames.end()) {
      throw InputError(
          fmt::format("the precision is '{}', not one of {}", value, fmt::join(kTypeNames, ", ")));
    }
    key.type = static_cast<DType>(type - kTypeNames.begin());
  }
}

void read_row(const LineWords& words, TuningTable& table) {
  const auto* pass = std::ranges::find(cuda::kAllPasses, words[0], cuda::pass_name);
  if (pass == cuda::kAllPasses.end()) {
    throw InputError(
        fmt::format("'{}' is not one of {}, forward, dgrad, wgrad, linear, dlinear, end", words[0],
                    fmt::join(kKeyLines, ", ")));
  }
  if (words.size() != kRowWords)
    throw InputError(fmt::format("a row has {} columns, but this has {}", kRowWords, words.size()));
  const cuda::ConvProblem problem{*pass,
                                  {{number_in(words[1], "images"), number_in(words[2], "height"),
                                    number_in(words[3], "width"), number_in(words[4], "channels")},
                                   number_in(words[5], "filters"),
                                   number_in(words[6], "size"),
                                   number_in(words[7], "stride")}};
  const KernelChoice choice{words[8], number_in(words[9], "splits", 0)};
  if (!table.rows.emplace(problem, choice).second)
    throw InputError(fmt::format("the {} has a row already", describe_problem(problem)));
}

}  // namespace

std::string TuningKey::describe() const {
  return fmt::format("{} (sm_{}, {}) in {}", gpu, capability,
                     counted(multiprocessors, "multiprocessor"),
                     kTypeNames[static_cast<int>(type)]);
}

std::string KernelChoice::describe() const {
  return splits == 0 ? kernel : kernel + " with " + counted(splits, "split");
}

TuningTable TuningTable::parse(std::string_view text, const std::string& origin) {
  const auto refusal = [&](const std::string& place, std::string_view why) {
    return InputError(fmt::format("{}{}: {}; trainer tune writes a new table", origin, place, why));
  };
  TuningTable table;
  bool has_version = false;
  std::set<std::string> key_lines;
  std::optional<std::string> checksum;
  for (int number = 1; !text.empty(); ++number) {
    const size_t length = std::min(text.find_first_of("\r\n"), text.size());
    const std::string_view line = text.substr(0, length);
    text.remove_prefix(length);
    text.remove_prefix(std::min<size_t>(text.starts_with("\r\n") ? 2 : 1, text.size()));
    const LineWords words = words_of(line);
    if (words.empty()) continue;
    try {
      if (!std::exchange(has_version, true)) {
        read_version(words);
      } else if (line.find('\0') != std::string_view::npos) {
        throw InputError("the table has a zero byte, so it is damaged");
      } else if (checksum) {
        throw InputError("there is more after the line 'end'");
      } else if (words[0] == "end") {
        checksum = words.size() == 2 ? words[1] : "";
      } else if (std::ranges::find(kKeyLines, words[0]) != kKeyLines.end()) {
        if (!key_lines.insert(words[0]).second)
          throw InputError(fmt::format("'{}' is given twice", words[0]));
        read_key_line(words, table.key);
      } else {
        read_row(words, table);
      }
    } catch (const InputError& error) {
      throw refusal(fmt::format(", line {}", number), error.what());
    }
  }
  if (!has_version) throw refusal("", "the tuning table is empty");
  if (!checksum) throw refusal("", "the tuning table is cut short, before its last line 'end'");
  for (const std::string_view name : kKeyLines) {
    if (!key_lines.contains(std::string(name)))
      throw refusal("", fmt::format("the tuning table has no line '{}'", name));
  }
  table.was_edited = *checksum != checksum_of(table);
  return table;
}

TuningTable TuningTable::read(const std::string& path) {
  const auto refusal = [&](const std::string& why) {
    return InputError(fmt::format("cannot read the tuning table {}: {}", path, why));
  };
  std::string text;
  try {
    text = read_text(path, kLargestTable);
  } catch (const std::system_error& error) {
    throw refusal(error.code().message());
  }
  if (text.size() == kLargestTable) throw refusal("it is over 1 MiB, which no table is");
  return parse(text, path);
}

std::string TuningTable::to_text(const std::map<cuda::ConvProblem, std::string>& notes) const {
  return fmt::format("{}end {}\n", content_of(*this, notes), checksum_of(*this));
}

bool starts_like_tuning_table(std::string_view head) {
  for (head = trimmed(head); head.starts_with('#');)
    head = trimmed(head.substr(std::min(head.find('\n'), head.size())));
  return head.starts_with(kMagic);
}

std::string describe_problem(const cuda::ConvProblem& problem) {
  const auto& [in, filters, size, stride] = problem.shape;
  if (cuda::is_linear(problem.pass) && problem.shape == ConvShape{{in.n, 1, 1, in.c}, filters}) {
    return fmt::format("{} of {} with {} inputs and {} outputs", cuda::pass_name(problem.pass),
                       counted(int64_t{in.n}, "row"), in.c, filters);
  }
  return fmt::format("{0} of {1}x{2}x{3}x{4} with {5} {6}x{6} filters at stride {7}",
                     cuda::pass_name(problem.pass), in.n, in.h, in.w, in.c, filters, size, stride);
}

}  // namespace simclr
