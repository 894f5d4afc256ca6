#include "app/runtime/tuning_worker.h"

#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <span>
#include <system_error>
#include <thread>

#include "app/runtime/heartbeat.h"
#include "app/runtime/serialize.h"

namespace simclr {
namespace {

// The worker's standard input is its end of the socket.
constexpr int kWorkersSocket = STDIN_FILENO;

struct Closed : std::exception {};
struct TimedOut : std::exception {};

// A peer that has gone is noticed by the next receive.
template <class Message>
void send_message(int socket, Message& message) {
  std::vector<std::byte> bytes;
  serialize(message, [&](std::span<std::byte> part) {
    bytes.insert(bytes.end(), part.begin(), part.end());
  });
  for (std::span<const std::byte> rest = bytes; !rest.empty();) {
    const ssize_t sent = ::send(socket, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;
    rest = rest.subspan(std::max<ssize_t>(sent, 0));
  }
}

// Counts short waits instead of reading a clock, so that a job which is suspended for a while does
// not take its worker for hung.
void wait_for_bytes(int socket, double seconds) {
  constexpr int kMilliseconds = 50;
  pollfd readable{socket, POLLIN, 0};
  for (int64_t waits = 0; ::poll(&readable, 1, kMilliseconds) <= 0;) {
    if (static_cast<double>(++waits * kMilliseconds) >= 1000 * seconds) throw TimedOut();
  }
}

template <class Message>
Message receive_message(int socket, std::optional<double> patience) {
  Message message;
  serialize(message, [&](std::span<std::byte> rest) {
    while (!rest.empty()) {
      if (patience) wait_for_bytes(socket, *patience);
      const ssize_t count = ::recv(socket, rest.data(), rest.size(), 0);
      if (count == 0 || (count < 0 && errno != EINTR)) throw Closed();
      rest = rest.subspan(std::max<ssize_t>(count, 0));
    }
  });
  return message;
}

}  // namespace

TuningWorker::TuningWorker() {
  constexpr const char* kDoing = "cannot start the process that runs the kernels";
  int ends[2];
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
    throw std::system_error(errno, std::generic_category(), kDoing);
  socket_ = Descriptor(ends[0]);
  const Descriptor theirs(ends[1]);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, theirs.get(), kWorkersSocket);
  std::string name = "trainer";
  std::string argument(kTuningWorkerArgument);
  char* const arguments[] = {name.data(), argument.data(), nullptr};
  const int error =
      ::posix_spawn(&process_, "/proc/self/exe", &actions, nullptr, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), kDoing);
}

TuningWorker::~TuningWorker() { end(); }

WorkerReply TuningWorker::ask(WorkerRequest request, double patience) {
  send_message(socket_.get(), request);
  try {
    while (true) {
      auto reply = receive_message<WorkerReply>(socket_.get(), patience);
      if (reply.kind != WorkerReply::Kind::kWorking) return reply;
    }
  } catch (const TimedOut&) {
    return {WorkerReply::Kind::kSilent, fmt::format("it made no progress for {} s", patience)};
  } catch (const Closed&) {
    return {WorkerReply::Kind::kFailed, end()};
  }
}

std::string TuningWorker::end() {
  // The next worker needs the GPU to itself, but a stuck driver can keep a process from ending.
  constexpr double kLongestWait = 30;
  const pid_t process = std::exchange(process_, -1);
  int status = 0;
  if (process > 0) {
    ::kill(process, SIGKILL);
    for (const Stopwatch clock;
         ::waitpid(process, &status, WNOHANG) == 0 && clock.seconds() < kLongestWait;) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }
  if (WIFSIGNALED(status)) return fmt::format("its process died of signal {}", WTERMSIG(status));
  return fmt::format("its process ended with status {}", WEXITSTATUS(status));
}

std::optional<WorkerRequest> receive_request() {
  try {
    return receive_message<WorkerRequest>(kWorkersSocket, std::nullopt);
  } catch (const Closed&) {
    return std::nullopt;
  }
}

void send_reply(WorkerReply reply) { send_message(kWorkersSocket, reply); }

}  // namespace simclr
