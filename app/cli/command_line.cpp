#include "app/cli/command_line.h"

#include <fmt/format.h>

#include <cxxopts.hpp>

#include "app/cli/config_file.h"
#include "io/util/input_error.h"

namespace simclr {
namespace {

// cxxopts finds the options; their values stay text, so that the command line and config files
// share one set of rules and messages.
cxxopts::Options make_parser(const OptionSet& options, bool for_help) {
  cxxopts::Options parser("");
  parser.custom_help("").set_width(100).allow_unrecognised_options();
  for (const Option& option : options.all()) {
    if (option.is_positional) continue;
    std::shared_ptr<cxxopts::Value> value = cxxopts::value<std::string>();
    if (option.placeholder.empty())
      value = for_help ? cxxopts::value<bool>() : value->implicit_value("true");
    std::string help = option.help;
    if (!option.default_text.empty()) help += fmt::format(" [{}]", option.default_text);
    if (option.is_required) help += " (required)";
    parser.add_option(option.group, "", option.name, help, value, option.placeholder);
  }
  return parser;
}

cxxopts::ParseResult find_options(const OptionSet& options,
                                  std::span<const std::string> arguments) {
  std::vector<const char*> words{"trainer"};
  for (const std::string& argument : arguments) words.push_back(argument.c_str());
  try {
    return make_parser(options, false).parse(static_cast<int>(words.size()), words.data());
  } catch (const cxxopts::exceptions::missing_argument&) {
    throw InputError(fmt::format("{} needs a value", arguments.back()));
  } catch (const cxxopts::exceptions::exception& error) {
    throw InputError(error.what());
  }
}

void take_unmatched(OptionSet& options, const std::string& word) {
  if (word.starts_with('-')) {
    const size_t dashes = std::min(word.find_first_not_of('-'), word.size());
    const std::string name = word.substr(dashes, word.find('=') - dashes);
    const std::string suggestion = options.suggestion(name, "--");
    throw InputError(fmt::format("unknown option {}{}", word,
                                 suggestion.empty() ? "; --help lists the options" : suggestion));
  }
  for (const Option& option : options.all()) {
    const bool is_full =
        option.source == Source::kCommandLine && !option.placeholder.ends_with("...");
    if (!option.is_positional || is_full) continue;
    return options.set(option.name, word, Source::kCommandLine, option.placeholder);
  }
  throw InputError(fmt::format("unexpected argument '{}'; --help lists the options", word));
}

}  // namespace

void parse_command_line(OptionSet& options, std::span<const std::string> arguments) {
  const cxxopts::ParseResult found = find_options(options, arguments);
  const auto apply = [&](const cxxopts::KeyValue& argument) {
    if (argument.value().starts_with("--")) {
      throw InputError(
          fmt::format("--{} needs a value before {}", argument.key(), argument.value()));
    }
    options.set(argument.key(), argument.value(), Source::kCommandLine, "--" + argument.key());
  };
  for (const cxxopts::KeyValue& argument : found.arguments()) {
    if (argument.key() != "config") continue;
    apply(argument);
    read_config_file(options, to_text(options.at("config").value()));
  }
  for (const cxxopts::KeyValue& argument : found.arguments()) apply(argument);
  for (const std::string& word : found.unmatched()) take_unmatched(options, word);

  for (const Option& option : options.all()) {
    if (!option.is_required || option.source != Source::kDefault) continue;
    const std::string name = option.is_positional ? "" : fmt::format("--{} ", option.name);
    throw InputError(fmt::format("{}{} is required; --help says more", name, option.placeholder));
  }
}

std::string describe_options(const OptionSet& options) {
  std::string text = make_parser(options, true).help(options.groups(), false);
  return text.erase(0, text.find_first_not_of('\n'));
}

}  // namespace simclr
