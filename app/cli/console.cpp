#include "app/cli/console.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <system_error>
#include <utility>

namespace simclr {
namespace {

// Returns the errno, or 0.
int write(std::FILE* stream, std::string_view text) {
  const bool whole = std::fwrite(text.data(), 1, text.size(), stream) == text.size();
  return std::fflush(stream) == 0 && whole ? 0 : errno;
}

// For the Python package, which reads the launcher's messages and ours from one pipe. Everything
// then goes to standard error in whole lines that start with "trainer: KIND: ", where KIND is note,
// progress, warning, error or result.
bool tags_lines() {
  const char* value = std::getenv("TRAINER_TAGGED_LINES");
  return value != nullptr && *value != '\0';
}

}  // namespace

void guard_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // open() takes the lowest free descriptor, which is this one.
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

void Console::write_output(std::string_view text, bool is_result) {
  const int error = write(stdout, text);
  has_result_ |= is_result;
  if (is_result && result_error_ == 0) result_error_ = error;
  if (is_result || error == 0 || std::exchange(log_was_lost_, true)) return;
  warn(
      fmt::format("cannot write to standard output: {}. The run goes on, and logs to metrics.jsonl",
                  std::generic_category().message(error)));
}

void Console::check_written() const {
  int error = result_error_;
  // NFS may report a full quota only when a descriptor of the file is closed.
  if (const int copy = error == 0 && has_result_ ? dup(STDOUT_FILENO) : -1; copy >= 0)
    error = close(copy) == 0 ? 0 : errno;
  if (error == 0) return;
  throw std::runtime_error(fmt::format(
      "cannot write to standard output: {}. What was printed is incomplete; send it elsewhere",
      std::generic_category().message(error)));
}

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
  if (to_error) {
    write(stderr, text + '\n');
  } else {
    write_output(text + '\n', !lines_are_log_);
  }
}

void Console::say(std::string_view line) {
  if (tags_lines()) return write_line(true, "trainer: note: ", line);
  write_line(quiet_output_, "", line);
}

void Console::warn(std::string_view line) { write_line(true, "trainer: warning: ", line); }
void Console::error(std::string_view line) { write_line(true, "trainer: error: ", line); }

void Console::result(std::string_view text) {
  clear_progress();
  if (!speaks_) return;
  if (!tags_lines()) return write_output(text, true);
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    write(stderr, fmt::format("trainer: result: {}\n", line));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
}

bool Console::shows_progress() const { return tags_lines() || (terminal_ && !quiet_output_); }

void Console::progress(std::string_view line) {
  if (tags_lines()) return write_line(true, "trainer: progress: ", line);
  if (!speaks_ || !shows_progress()) return;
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
