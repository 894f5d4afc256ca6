// The steps from PATH[:PART] to shards and labels, and what they share. One process takes them.
#pragma once

#include <functional>
#include <span>

#include "io/dataset/formats/array_images.h"
#include "io/dataset/formats/shards.h"
#include "io/dataset/infer/infer.h"
#include "io/dataset/infer/names.h"
#include "io/dataset/source.h"
#include "io/util/file_system.h"

namespace simclr {

using Arrays = std::vector<const ArrayInfo*>;
using Paths = std::vector<std::string>;

struct Inference : OpenContext {
  const OpenOptions& options;
  DataSource label_file;  // no path unless --labels names a file
  std::string axes;       // as given, or as a set of files shows them
  std::vector<Shard> shards;
  std::string doubtful_order;  // two names that could also be the other way round

  bool wants_own_labels() const { return label_file.path.empty() && options.labels != "none"; }
  bool legacy() const { return options.training.legacy_rules; }
  // What a resumed run recorded of the next shard, if it was in a file of this name.
  const ShardSpec* recorded(const std::string& path) const;
};

// folders.cpp. Adds a folder of images, or else what add_files() makes of its files.
void add_folder(const std::string& path, const std::string& part, Inference& inference);

// files.cpp. Without a part, the files of a folder give their training split.
void add_files(Paths files, std::string part, const std::string& where, bool of_folder,
               Inference& inference);
void add_file(const std::string& path, const std::string& part, Inference& inference);
// If a shard's files are arrays, as `sample` shows, each must be one image.
void describe_array_files(const Paths& sample, ShardSpec& shard, Inference& inference);

// table_data.cpp. The rows that meet the conditions, which may be empty.
void add_table(const std::string& path, const std::string& conditions, Inference& inference);

// tar_samples.cpp. The images in `field`, unless that is empty, and their labels as written.
Shard find_tar_samples(const std::string& path, const std::string& field, Inference& inference);
// Once all shards are found, since one alone may show only numbers, or only "unknown".
void number_tar_labels(const std::string& where, Inference& inference);

// records.cpp.
Shard find_records(const std::string& path, const std::string& part, Inference& inference);

// arrays.cpp. The images of a container, within `part` if that is not empty, and their labels.
Shard find_images(const Container& container, const std::string& part, Inference& inference);
bool could_be_one_image(const ArrayInfo& array);
// The array that holds most of a file, unless it has many.
std::optional<ArrayInfo> main_array(const Container& container);
// The arrays that PART means: one by its name, those in a group, or those of a split.
Arrays select_part(const std::vector<ArrayInfo>& arrays, std::string_view part);

// axes.cpp. Whether a row of this length could be a flattened grey or colour square.
bool could_be_flattened(int64_t length);
// What the user or the file says; else empty.
std::string declared_axes(const ArrayInfo& array, const std::string& where,
                          const Inference& inference);
std::string infer_stack_axes(const Container& container, const ArrayInfo& array,
                             bool has_row_labels, Inference& inference);
std::string infer_image_axes(const ArrayInfo& image, const std::string& where,
                             const Inference& inference);
// Empty unless the files are best read alike, as when each is one image. `labels` has
// the label file of each, or nothing.
std::string infer_file_axes(const Paths& files, const Paths& labels, Inference& inference);

// label_arrays.cpp.
struct LabelSearch {
  int64_t images = 0;     // how many labels there must be
  std::string wanted;     // an array, group or split that the user named, or empty
  std::string beside;     // the images' array or file, whose split and group are preferred
  bool own_file = false;  // whether the images are in this container, so that labels may be absent
};
// Sets `chosen` to their array. Throws InputError if they are ambiguous or of another length.
StoredLabels find_labels(const Container& container, const std::vector<ArrayInfo>& arrays,
                         const LabelSearch& search, std::string& chosen, Inference& inference);

// label_groups.cpp. Empty if the groups give none.
StoredLabels find_group_labels(const Container& container, const std::vector<ArrayInfo>& arrays,
                               const NameList& images);

// label_files.cpp. From an array, a table or STL-10's bytes. `data` is the images' path and part,
// whose split is preferred.
StoredLabels read_label_file(const DataSource& file, std::span<Shard> shards,
                             const std::string& data, Inference& inference);
// For each file of one folder, the one that is named as its labels would be, or nothing.
Paths find_label_files(const Paths& files);
// For names that were sorted: notes it if other programs would sort them otherwise.
void check_order(int64_t count, const std::function<std::string_view(int64_t)>& name,
                 Inference& inference);
void warn_of_order(const std::string& labels, Inference& inference);

}  // namespace simclr
