#pragma once

#include <functional>
#include <string>

namespace simclr {

// The processes that are opening the same data set, so that costly work is done by only one. They
// all make the same calls in the same order. This base class is a process on its own.
class Peers {
 public:
  using Work = std::function<std::string()>;

  virtual ~Peers() = default;

  // Once every process has made the call, one of the job (or of each node) runs `work`, and the
  // others get its result or its InputError.
  virtual std::string once_per_job(const Work& work) const { return work(); }
  virtual std::string once_per_node(const Work& work) const { return work(); }
};

}  // namespace simclr
