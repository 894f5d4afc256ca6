// The back-end interface, between the model, which is written once, and the hardware.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "kernels/ops/op.h"

namespace simclr {

using Buffer = std::unique_ptr<std::byte, void (*)(std::byte*)>;

// A mark in a back end's queue.
class Event {
 public:
  virtual ~Event() = default;
  virtual void record() = 0;
  // Whether everything queued before the last record() has finished. Never blocks.
  virtual bool done() = 0;
  // On the device's clock. Both are done, and from the same back end.
  virtual double seconds_since(const Event& earlier) const = 0;
};

// For a back end whose operations have finished when their calls return.
class FinishedEvent final : public Event {
 public:
  void record() override { time_ = std::chrono::steady_clock::now(); }
  bool done() override { return true; }
  double seconds_since(const Event& earlier) const override {
    return std::chrono::duration<double>(time_ - static_cast<const FinishedEvent&>(earlier).time_)
        .count();
  }

 private:
  std::chrono::steady_clock::time_point time_;
};

// Operations run in the order of the calls, but possibly after the call has returned. One thread
// drives a back end. Failures are std::runtime_error.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string description() const = 0;
  virtual DType activation_type() const = 0;

  // Uninitialised and aligned to 64 bytes. Buffers must not outlive the back end.
  virtual Buffer allocate(size_t bytes) = 0;
  // Host memory that start_upload and start_download can use.
  virtual Buffer allocate_pinned(size_t bytes) = 0;

  // These two wait for the queue, and the copy is complete when they return.
  virtual void upload(std::span<std::byte> to, std::span<const std::byte> host) = 0;
  virtual void download(std::span<std::byte> host, std::span<const std::byte> from) = 0;
  // Overlaps what is already queued, none of which may use `to`. Later operations wait for it.
  virtual void start_upload(std::span<std::byte> to, std::span<const std::byte> pinned) = 0;
  // Takes its turn in the queue.
  virtual void start_download(std::span<std::byte> pinned, std::span<const std::byte> from) = 0;
  virtual std::unique_ptr<Event> make_event() = 0;

  // Calling the result has the effect of calling `work`, but may launch a graph that an earlier
  // call captured. So `work` queues the same operations and messages every time, and does nothing
  // else. The result must not outlive the collectives that it uses.
  virtual std::function<void()> capture_graph(std::function<void()> work) { return work; }
  // For profilers: names the part of a step that the next operations belong to. Null ends the step.
  virtual void enter_phase(const char* /*name*/) {}

  // Sizes scratch memory, before the first run of an operation of these shapes. Reads no buffer.
  virtual void prepare(const Op& op) = 0;
  virtual void run(const Op& op) = 0;
};

}  // namespace simclr
