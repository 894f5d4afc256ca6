// The job's ranks, and the host-side messages between them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "app/runtime/heartbeat.h"
#include "app/runtime/serialize.h"
#include "io/util/input_error.h"

namespace simclr {

// The ranks that take part in a collective.
enum class Scope : uint8_t { kWorld, kNode, kRank };

// An InputError that every rank is throwing.
class AgreedInputError : public InputError {
 public:
  using InputError::InputError;
};

// Any other failure that every rank is throwing, such as a diverged loss or a full disk.
class AgreedFailure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Starts and ends MPI. Only the thread that made it may use it, and every method that communicates
// must be called by all ranks.
class World {
 public:
  World();
  ~World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  int rank(Scope scope = Scope::kWorld) const;
  int size(Scope scope = Scope::kWorld) const;
  bool is_root() const { return rank() == 0; }
  const std::string& host() const;

  // Both take any value that serialize() does. From the scope's rank 0:
  template <class T>
  void broadcast(T& value, Scope scope = Scope::kWorld) const {
    serialize(value, [&](std::span<std::byte> bytes) { broadcast_bytes(bytes, scope); });
  }
  // Each rank's value, on every rank, in rank order.
  template <class T>
  std::vector<T> all_gather(T own, Scope scope = Scope::kWorld) const {
    std::vector<std::byte> sent;
    serialize(own, [&](std::span<std::byte> bytes) {
      sent.insert(sent.end(), bytes.begin(), bytes.end());
    });
    const std::vector<std::byte> received = all_gather_bytes(sent, scope);
    std::vector<T> all(size(scope));
    const std::byte* next = received.data();
    for (T& value : all) {
      serialize(value, [&](std::span<std::byte> bytes) {
        std::copy_n(std::exchange(next, next + bytes.size()), bytes.size(), bytes.begin());
      });
    }
    return all;
  }

  int64_t all_reduce_sum(int64_t value, Scope scope = Scope::kWorld) const;
  int64_t all_reduce_max(int64_t value) const;
  void all_reduce_sum(std::span<double> values) const;

  // Runs `work`, which must not communicate. If it throws on any rank, all ranks throw the same
  // AgreedInputError or AgreedFailure, so that nobody is left waiting and the job prints one
  // message.
  void sync_errors(const std::function<void()>& work) const;

  Heartbeat& heartbeat() const;
  // The MPI library's name and version.
  static std::string library();

  [[noreturn]] void abort(int status) const;

  // Defined in app/runtime/mpi_handles.h, for this folder alone.
  struct Handles;
  const Handles& handles() const { return *handles_; }

 private:
  void broadcast_bytes(std::span<std::byte> bytes, Scope scope) const;
  std::vector<std::byte> all_gather_bytes(std::span<const std::byte> own, Scope scope) const;

  std::unique_ptr<Handles> handles_;
};

}  // namespace simclr
