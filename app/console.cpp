#include "app/console.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

namespace simclr {
namespace {

// A closed pipe or a full disk under the log is no reason to lose the run.
void write(std::FILE* stream, std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stream);
  std::fflush(stream);
}

}  // namespace

void Console::clear_progress() {
  if (progress_shown_) write(stdout, "\r\033[K");
  progress_shown_ = false;
}

void Console::write_line(bool to_error, std::string_view prefix, std::string_view line) {
  if (!speaks_) return;
  clear_progress();
  std::string text(prefix);
  for (const char letter : line) {
    const auto code = static_cast<unsigned char>(letter);
    text += code < 0x20 || code == 0x7F ? fmt::format("\\x{:02x}", code) : std::string(1, letter);
  }
  write(to_error ? stderr : stdout, text + '\n');
}

void Console::say(std::string_view line) { write_line(quiet_output_, "", line); }
void Console::warn(std::string_view line) { write_line(true, "trainer: warning: ", line); }
void Console::error(std::string_view line) { write_line(true, "trainer: error: ", line); }

void Console::result(std::string_view text) {
  clear_progress();
  if (speaks_) write(stdout, text);
}

void Console::progress(std::string_view line) {
  if (!speaks_ || !terminal_ || quiet_output_) return;
  // With wrapping off, a narrow window cuts the line instead of scrolling.
  write(stdout, fmt::format("\r\033[?7l{}\033[K\033[?7h", line));
  progress_shown_ = true;
}

std::string describe_seconds(double seconds) {
  const long long whole = std::llround(seconds);
  if (whole >= 3600) return fmt::format("{}h {:02}m", whole / 3600, whole / 60 % 60);
  return whole >= 60 ? fmt::format("{}m {:02}s", whole / 60, whole % 60)
                     : fmt::format("{}s", whole);
}

std::string counted(long long count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string shell_quoted(std::string_view word) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_-+./:=,@").find(letter) != std::string_view::npos;
  };
  if (!word.empty() && std::all_of(word.begin(), word.end(), is_plain)) return std::string(word);
  std::string quoted = "'";
  for (const char letter : word)
    quoted += letter == '\'' ? std::string(R"('\'')") : std::string(1, letter);
  return quoted + "'";
}

}  // namespace simclr
