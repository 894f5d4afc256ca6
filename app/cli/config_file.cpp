#include "app/cli/config_file.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <toml++/toml.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <sstream>

#include "io/util/file_system.h"
#include "io/util/input_error.h"

namespace simclr {
namespace {

constexpr uintmax_t kLargestConfig = 1 << 20;

std::string text_of(const toml::node& node) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* real = node.as_floating_point()) return to_text(real->get());
  if (const auto* whole = node.as_integer()) return to_text(whole->get());
  if (const auto* list = node.as_array()) {
    std::vector<std::string> parts;
    for (const toml::node& part : *list) parts.push_back(text_of(part));
    return fmt::format("{}", fmt::join(parts, ","));
  }
  std::ostringstream out;
  out << toml::toml_formatter(node);
  return out.str();
}

// Sections only group the keys for the reader.
void read_table(OptionSet& options, const toml::table& table, const std::string& origin,
                std::set<std::string>& seen) {
  for (const auto& [key, node] : table) {
    std::string name(key.str());
    std::replace(name.begin(), name.end(), '_', '-');
    if (const toml::table* section = node.as_table()) {
      read_table(options, *section, origin, seen);
      continue;
    }
    const std::string line = fmt::format("{}, line {}", origin, key.source().begin.line);
    const Option* option = options.find(name);
    if (option == nullptr) {
      throw InputError(
          fmt::format("{}: unknown key '{}'{}", line, key.str(), options.suggestion(name, "")));
    }
    if (name == "config")
      throw InputError(line + ": a config file cannot name another; give --config twice");
    if (!seen.insert(name).second) throw InputError(fmt::format("{}: {} is set twice", line, name));
    if (option->is_path && !node.is_string())
      throw InputError(fmt::format("{}: {} needs a path in quotes", line, name));
    options.set(name, text_of(node), Source::kConfig, fmt::format("{}: {}", line, key.str()));
  }
}

std::string toml_line(const Option& option) {
  const Option::Value value = option.value();
  std::string text = to_text(value);
  if (const auto* list = std::get_if<std::vector<double>>(&value))
    text = fmt::format("[{}]", fmt::join(*list, ", "));
  if (!std::holds_alternative<std::string>(value))
    return fmt::format("{} = {}\n", option.name, text);

  if (option.is_path) text = std::filesystem::absolute(text).string();
  std::ostringstream line;
  line << option.name << " = "
       << toml::toml_formatter(toml::value(text), toml::format_flags::allow_unicode_strings)
       << '\n';
  try {
    if (toml::parse(line.str())[option.name].value_or(std::string()) == text) return line.str();
  } catch (const toml::parse_error&) {
    // Left out below.
  }
  return fmt::format("# {} is not UTF-8 text, which TOML cannot hold\n", option.name);
}

}  // namespace

void read_config(OptionSet& options, const std::string& text, const std::string& origin) {
  try {
    std::set<std::string> seen;
    read_table(options, toml::parse(text), origin, seen);
  } catch (const toml::parse_error& error) {
    throw InputError(
        fmt::format("{}, line {}: {}. A config file is UTF-8 TOML, with lines such as lr = 1e-3 "
                    "and arch = \"resnet50\"",
                    origin, error.source().begin.line, error.description()));
  }
}

void read_config_file(OptionSet& options, const std::string& path) {
  const auto refusal = [&](const std::string& why) {
    return InputError(fmt::format("cannot read the config file {}: {}", path, why));
  };
  std::string text;
  try {
    text = read_text(path, kLargestConfig);
  } catch (const std::system_error& error) {
    throw refusal(error.code().message());
  }
  if (text.size() == kLargestConfig) throw refusal("it is over 1 MiB");
  read_config(options, text, path);
}

std::string config_value(const std::string& path, const std::string& key) {
  try {
    const toml::table table = toml::parse(read_text(path, kLargestConfig));
    return table.contains(key) ? text_of(table.at(key)) : "";
  } catch (const toml::parse_error&) {
    return {};
  }
}

std::string write_config(const OptionSet& options) {
  std::string text;
  for (const std::string& group : options.groups()) {
    text += fmt::format("{}# {}\n", text.empty() ? "" : "\n", group);
    for (const Option& option : options.all()) {
      if (option.group != group || !option.is_recorded) continue;
      if (option.is_implied && option.is_implied()) continue;
      if (!std::holds_alternative<std::monostate>(option.value())) text += toml_line(option);
    }
  }
  return text;
}

}  // namespace simclr
