// The checkpoint file. docs/checkpoints.md describes the format.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "io/hdf5/file.h"
#include "io/run/named_tensor.h"
#include "io/util/input_error.h"

namespace simclr {

inline constexpr int64_t kCheckpointVersion = 2;

// An older checkpoint may still be whole.
class DamagedCheckpoint : public InputError {
 public:
  using InputError::InputError;
};

struct CheckpointHeader {
  int64_t version =
      1;             // the lowest that can hold the run, so that older releases read what they can
  int64_t step = 0;  // steps taken
  int64_t steps_per_epoch = 0;
  int64_t batches_tracked = 0;
  int64_t updates = 0;
  int64_t loss_scale_exponent = 0;  // of two
  int64_t clean_steps = 0;
  std::string config;  // the TrainConfig, as TOML
  std::string data_fingerprint;
  std::string data_description;
  std::string dataset;  // the data set's record; empty from releases that made none
  std::string tuning;   // the run's tuning table, if it has one
};

using TensorSink = std::function<void(const std::string& group, const NamedTensor& tensor)>;

// Atomically. `tensors` hands them over one at a time.
void write_checkpoint(const std::filesystem::path& path, const CheckpointHeader& header,
                      const std::function<void(const TensorSink&)>& tensors);

// Whether this is an HDF5 file that calls itself a checkpoint. Throws if it cannot be read.
bool is_checkpoint(const std::filesystem::path& path);

// Throws DamagedCheckpoint only for what the file holds, never for an errno. A file of a later
// format is a plain InputError.
class CheckpointReader {
 public:
  explicit CheckpointReader(const std::filesystem::path& path);

  const CheckpointHeader& header() const { return header_; }
  // The shape is checked before anything is allocated.
  NamedTensor read(const std::string& group, const std::string& name,
                   const std::vector<int64_t>& shape) const;

 private:
  std::filesystem::path path_;
  Hdf5File file_;
  CheckpointHeader header_;
};

}  // namespace simclr
