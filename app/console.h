// Everything that the job prints. Only one rank's console speaks.
#pragma once

#include <string>
#include <string_view>

#include "io/util/describe_bytes.h"

namespace simclr {

class Console {
 public:
  Console(bool speaks, bool terminal) : speaks_(speaks), terminal_(terminal) {}

  bool is_terminal() const { return terminal_; }
  // Leaves standard output to a command's result.
  void use_standard_error() { quiet_output_ = true; }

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
  void clear_progress();

  bool speaks_;
  bool terminal_;
  bool quiet_output_ = false;
  bool progress_shown_ = false;
};

// As in "2h 05m".
std::string describe_seconds(double seconds);
// As in "1 rank" and "2 ranks".
std::string counted(long long count, std::string_view noun);
// For a command that the user may paste.
std::string shell_quoted(std::string_view word);

}  // namespace simclr
