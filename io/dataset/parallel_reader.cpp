#include "io/dataset/parallel_reader.h"

#include <atomic>
#include <exception>
#include <thread>

namespace simclr {

std::vector<Incident> ParallelReader::read(std::span<const int64_t> indices, const Use& use) {
  struct Outcome {
    std::vector<Incident> incidents;
    std::exception_ptr failure;
  };
  std::vector<Outcome> outcomes(indices.size());
  std::atomic<size_t> next = 0;
  const auto work = [&](Image& image) {
    for (size_t position = next++; position < indices.size(); position = next++) {
      try {
        use(position, data_.read(indices[position], image, &outcomes[position].incidents), image);
      } catch (...) {
        outcomes[position].failure = std::current_exception();
        // Every earlier position has been taken, and will be finished.
        next = indices.size();
      }
    }
  };
  {
    std::vector<std::jthread> helpers;
    for (size_t i = 1; i < std::min(images_.size(), indices.size()); ++i) {
      helpers.emplace_back(work, std::ref(images_[i]));
    }
    work(images_[0]);
  }
  std::vector<Incident> incidents;
  for (const Outcome& outcome : outcomes) {
    if (outcome.failure) std::rethrow_exception(outcome.failure);
    incidents.insert(incidents.end(), outcome.incidents.begin(), outcome.incidents.end());
  }
  return incidents;
}

}  // namespace simclr
