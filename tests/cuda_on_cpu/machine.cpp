#include "tests/cuda_on_cpu/machine.h"

#include <fstream>

#include "tests/cuda_on_cpu/environment.h"

namespace cuda_on_cpu {
namespace {

Settings initial_settings() {
  Settings initial;
  const auto read = [](const char* name, int& value) {
    value = std::stoi(from_environment(name, std::to_string(value)));
  };
  read("CAPABILITY", initial.capability);
  read("BUILT_FOR", initial.built_for);
  read("BUILT_WITH_PTX", initial.built_with_ptx);
  read("MULTIPROCESSORS", initial.multiprocessors);
  read("GPUS", initial.gpus);
  read("RANKS_PER_NODE", initial.ranks_per_node);
  read("MESSAGES_BEFORE_FAILURE", initial.messages_before_failure);
  read("FIRST_GPU", initial.first_gpu);
  read("DRIVER_VERSION", initial.driver_version);
  read("MEMORY_MEGABYTES", initial.memory_megabytes);
  initial.dropped_event_wait = from_environment("DROPPED_EVENT_WAIT");
  initial.skipped_kernel = from_environment("SKIPPED_KERNEL");
  initial.faulting_kernel = from_environment("FAULTING_KERNEL");
  initial.hanging_kernel = from_environment("HANGING_KERNEL");
  return initial;
}

std::string& first_fault() {
  static std::string text;
  return text;
}

}  // namespace

Settings& settings() {
  static Settings current = initial_settings();
  return current;
}

Record& record() {
  struct ReportedRecord : Record {
    ~ReportedRecord() {
      const std::string path = from_environment("RECORD");
      if (!path.empty())
        std::ofstream(path, std::ios::app) << graph_launches << " graph launches\n";
    }
  };
  static ReportedRecord current;
  return current;
}

MultiprocessorLimits multiprocessor_limits() {
  switch (settings().capability) {
    case 75:
      return {1024, 16, 64 << 10, 0};
    case 80:
      return {2048, 32, 164 << 10, 1024};
    case 89:
      return {1536, 24, 100 << 10, 1024};
    case 90:
      return {2048, 32, 228 << 10, 1024};
    default:  // as sm_86
      return {1536, 16, 100 << 10, 1024};
  }
}

std::map<const void*, int>& shared_bytes_asked_for() {
  static std::map<const void*, int> asked;
  return asked;
}

void report_fault(const std::string& text) {
  if (first_fault().empty()) first_fault() = text;
}

const std::string& fault() { return first_fault(); }

void reset() {
  first_fault().clear();
  shared_bytes_asked_for().clear();
  settings() = initial_settings();
}

}  // namespace cuda_on_cpu
