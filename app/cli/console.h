// Everything that the job prints. Only one rank's console speaks.
#pragma once

#include <string>
#include <string_view>

#include "io/util/describe_bytes.h"
#include "io/util/text.h"

namespace simclr {

class Console {
 public:
  Console(bool speaks, bool terminal) : speaks_(speaks), terminal_(terminal) {}

  bool is_terminal() const { return terminal_; }
  // Whether progress() shows anything.
  bool shows_progress() const;
  // Leaves standard output to a command's result.
  void use_standard_error() { quiet_output_ = true; }

  // From now on a line of say() that cannot be written gets one warning, and is no error: a closed
  // pipe or a full disk under a training job's log is no reason to lose the run.
  void treat_lines_as_log() { lines_are_log_ = true; }
  // At a command's end. Throws std::runtime_error if standard output has lost any of its result.
  void check_written() const;

  // One line. Control characters, which users' file names may hold, are escaped.
  void say(std::string_view line);
  void warn(std::string_view line);
  void error(std::string_view line);
  // As it is, to standard output.
  void result(std::string_view text);
  // A line that the next one replaces. Only for a terminal.
  void progress(std::string_view line);

 private:
  void write_line(bool to_error, std::string_view prefix, std::string_view line);
  void write_output(std::string_view text, bool is_result);
  void clear_progress();

  bool speaks_;
  bool terminal_;
  bool quiet_output_ = false;
  bool progress_shown_ = false;
  bool lines_are_log_ = false;
  bool log_was_lost_ = false;
  bool has_result_ = false;
  int result_error_ = 0;  // the first errno
};

// Before any file is opened. Makes writes to a closed stream or pipe, or past the limit on a file's
// size, fail with an errno: not end the process, or land in the file that took the descriptor.
void guard_standard_streams();

// As in "2h 05m".
std::string describe_seconds(double seconds);
// For a command that the user may paste.
std::string shell_quoted(std::string_view word);

}  // namespace simclr
