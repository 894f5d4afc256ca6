// Which of several files are shards of the data set, and what format each has.
#include <set>

#include "io/dataset/infer/inference.h"
#include "io/dataset/infer/row_sample.h"
#include "io/image/decode.h"

namespace simclr {
namespace {

// With more different values than the first, dark images could pass for masks.
constexpr int64_t kUsualClassesInMasks = 8;
constexpr int64_t kMostClassesInMasks = 64;

Paths names_of(const Paths& files) {
  Paths names;
  for (const std::string& file : files) names.emplace_back(last_component(file));
  return names;
}

void add_shard(const std::string& path, const std::string& part, const std::string& label_file,
               Inference& inference) {
  const FileKind kind = kind_of_file(path);
  const std::string name(last_component(path));
  Shard shard;
  if (const std::shared_ptr<const Container> container = open_container(path, kind)) {
    // Whatever was said of the data that it was packed from.
    const std::string axes = inference.axes;
    if (container->is_packed()) inference.axes = "NHWC";
    shard = find_images(*container, part, inference);
    inference.axes = axes;
    shard.spec.format = kind == FileKind::kHdf5 ? "HDF5" : kind == FileKind::kIdx ? "IDX" : "NumPy";
    for (std::string& file : container->linked_files()) inference.inputs.push_back(std::move(file));
  } else if (kind == FileKind::kTar) {
    shard = find_tar_samples(path, part, inference);
  } else if (is_image(kind)) {
    if (!part.empty()) refuse(path, "has no parts. Leave out ':{}', or give its folder.", part);
    const auto items = std::make_shared<NameList>();
    items->push_back(name);
    shard.spec = {.storage = Storage::kImageFiles,
                  .format = "image",
                  .codecs = ImageKinds{kind}.names(),
                  .count = 1,
                  .items = items};
  } else if (extension_of(path) == "bin") {
    shard = find_records(path, part, inference);
  } else {
    refuse(path, "is {}not HDF5, NumPy, IDX, tar, an image, or a .bin of STL-10 or CIFAR. {}",
           kind == FileKind::kText ? "text, " : "",
           kind == FileKind::kText
               ? "If it has labels, give it with --labels, and the images with --data."
               : "Check the path, or download the file again.");
  }
  const bool is_single = shard.spec.storage == Storage::kImageFiles;
  shard.spec.path = is_single ? path.substr(0, path.size() - name.size()) : path;
  const ShardSpec* recorded = inference.recorded(path);
  if (inference.options.labels.empty() && shard.labels.values.empty() && !label_file.empty() &&
      !is_single && (recorded == nullptr || !recorded->label_file.empty())) {
    shard.labels = read_label_file({label_file}, {&shard, 1}, part, inference);
  }
  inference.shards.push_back(std::move(shard));
}

// What a file holds, in so far as that tells shards from the files that come with them.
struct Contents {
  explicit Contents(const std::string& path) {
    const FileKind kind = kind_of_file(path);
    const std::shared_ptr<const Container> container = open_container(path, kind);
    if (container) array = main_array(*container);
    if (!array) {
      is_list = !container && (extension_of(path) == "bin" ? lower_case(path).ends_with("_y.bin")
                                                           : kind == FileKind::kText);
    } else if (array->type.variable || !array->type.is_number()) {
      is_list = array->rows() == 0 || array->type.kind == ElementType::Kind::kOther ||
                (!array->type.is_number() &&
                 (array->rank() != 1 || !is_jpeg_or_png(container->first_row(*array))));
      array.reset();
    } else {
      is_list = array->row_elements() <= 4 || (array->rank() == 2 && array->rows() == 1);
      if (!is_list) values = RowSample(*container, *array).distinct_values();
    }
  }

  std::optional<ArrayInfo> array;  // of plain numbers
  bool is_list = false;
  int64_t values = 0;  // different ones, in a sample
};

// A name only raises the question; what the file holds decides. Empty if it is a shard.
std::string why_not_a_shard(const std::string& path, const Contents& shard, const Paths& files) {
  const Contents own(path);
  if (own.is_list) return "holds no images";
  if (!own.array || !shard.array || hints_of(own.array->name).role == ArrayRole::kImages) return {};
  if (own.array->rank() == 2 && shard.array->rank() > 2) return "holds a matrix";
  const bool few_values = own.values <= kMostClassesInMasks && 4 * own.values <= shard.values;
  if (few_values && own.values <= kUsualClassesInMasks) {
    return fmt::format("has only {} different values, as masks and labels have", own.values);
  }
  if (!few_values && own.array->rank() == shard.array->rank() &&
      own.array->type == shard.array->type)
    return {};
  if (own.array->type != shard.array->type &&
      (could_be_one_image(*own.array) || own.array->rows() == 1) &&
      !could_be_one_image(*shard.array)) {
    return "holds one image of another type, such as a mean";
  }
  refuse(path,
         "is {} beside {}, so it may or may not be part of the data set. Choose among {} with a "
         "quoted pattern, or take them all with :all after the path.",
         own.array->describe(), shard.array->describe(), listed(names_of(files)));
}

void leave_out_companions(Paths& files, bool takes_all, Inference& inference) {
  const Paths labels = find_label_files(files);
  const std::set<std::string> label_files(labels.begin(), labels.end());
  const std::set<std::string> all(files.begin(), files.end());
  const auto has_split = [](const std::string& file) {
    return !hints_of(last_component(file)).split.empty();
  };
  const bool has_splits = std::any_of(files.begin(), files.end(), has_split);
  const auto is_in_question = [&](const std::string& file) {
    const ArrayRole role = hints_of(last_component(file)).role;
    if (inference.legacy() && role != ArrayRole::kOtherData && extension_of(file) == "npz")
      return label_files.contains(file);
    return (role != ArrayRole::kNone && role != ArrayRole::kImages) ||
           (has_splits && !has_split(file) && !inference.legacy());
  };
  // A file that was unpacked beside its .gz is not a second shard.
  prefer(files, [&](const std::string& file) {
    return !(file.ends_with(".gz") && all.contains(file.substr(0, file.size() - 3))) &&
           (inference.label_file.path.empty() || !is_same_file(file, inference.label_file.path));
  });
  if (inference.legacy()) return prefer(files, std::not_fn(is_in_question));
  if (std::none_of(files.begin(), files.end(), is_in_question)) return;
  auto model = std::find_if_not(files.begin(), files.end(), is_in_question);
  if (model == files.end()) {
    model = std::find_if(files.begin(), files.end(), [&](const auto& file) {
      return !label_files.contains(file) && !Contents(file).is_list;
    });
  }
  if (model == files.end()) return;
  const Contents shard(*model);
  // What all of them are called says nothing.
  const auto is_like_model = [&](const std::string& file) {
    const auto role = [](const std::string& path) { return hints_of(last_component(path)).role; };
    return file == *model || (is_in_question(*model) && role(file) == role(*model) &&
                              !label_files.contains(file) && !Contents(file).is_list);
  };
  Paths kept;
  Paths left_out;
  for (const std::string& file : files) {
    const std::string cause = !is_in_question(file) || is_like_model(file) ? ""
                              : takes_all ? (Contents(file).is_list ? "holds no images" : "")
                                          : why_not_a_shard(file, shard, files);
    if (cause.empty()) kept.push_back(file);
    if (!cause.empty() && !label_files.contains(file))
      left_out.push_back(fmt::format("{} {}", file, cause));
    if (cause.empty() && !takes_all && !is_in_question(*model) &&
        (label_files.contains(file) ||
         hints_of(last_component(file)).role == ArrayRole::kOtherData)) {
      inference.warn(
          file +
          ": is read as images, as its content suggests. A quoted pattern can leave it out.");
    }
  }
  if (!left_out.empty()) {
    inference.warn(fmt::format("{} of the files {} not read: {}.", left_out.size(),
                               left_out.size() == 1 ? "is" : "are", left_out.front()));
  }
  files = std::move(kept);
}

// Returns the part that is left for each file.
std::string keep_split(Paths& files, const std::string& part, const std::string& where,
                       bool of_folder, Inference& inference) {
  const Paths names = names_of(files);
  std::vector<std::string_view> splits = splits_among(names, /*strict=*/false);
  std::vector<std::string_view> words;
  for (const std::string& name : names) words.push_back(hints_of(name).split);
  const auto count = [](const std::vector<std::string_view>& among, std::string_view split) {
    return std::count(among.begin(), among.end(), split);
  };
  const std::string_view wanted = split_named(part);
  if (inference.legacy() ||
      (!wanted.empty() && count(splits, wanted) == 0 && count(words, wanted) > 0))
    splits = words;
  const auto keep = [&](std::initializer_list<std::string_view> kept) {
    const Paths all = std::exchange(files, {});
    for (size_t i = 0; i < all.size(); ++i) {
      if (is_among(splits[i], kept)) files.push_back(all[i]);
    }
  };
  const int64_t unnamed = count(splits, "");
  if (!wanted.empty() && unnamed < std::ssize(files)) {
    keep({wanted});
    if (files.empty())
      refuse(where, "has no file of the split '{}', only: {}.", part, listed(names));
    if (unnamed > 0)
      inference.warn(
          fmt::format("{}: {} of its files name no split, and are not read.", where, unnamed));
    return {};
  }
  if (!part.empty() || !of_folder) return part;
  const int64_t training = count(splits, "train") + count(splits, "unlabeled");
  const bool words_disagree = count(words, "") == 0 && count(words, "train") > 0 &&
                              count(words, "test") + count(words, "val") > 0;
  if (unnamed > 0 && (training > 0 || words_disagree) && !inference.legacy()) {
    refuse(where,
           "has {}, which may or may not be splits. Add :train or :all after the path, or give a "
           "quoted pattern.",
           listed(names));
  }
  if (training > 0 && training < std::ssize(files)) {
    keep({"train", "unlabeled"});
    inference.note(
        "Only the training files are used; :test, :val or :all after the path picks others.");
  } else if (unnamed > 0 && unnamed < std::ssize(files)) {
    inference.warn(
        fmt::format("{}: all of {} are read, though some are named as held-out splits. "
                    "Add :all after the path to confirm that.",
                    where, listed(names)));
  }
  return {};
}

}  // namespace

void add_file(const std::string& path, const std::string& part, Inference& inference) {
  inference.inputs.push_back(path);
  add_shard(path, part, find_label_files({path})[0], inference);
}

void describe_array_files(const Paths& sample, ShardSpec& shard, Inference& inference) {
  if (!is_among(extension_of(sample[0]), {"npy", "npz", "h5", "hdf5", "mat"})) return;
  OpenOptions options = inference.options;
  options.labels = "none";
  Inference one{{inference.peers, inference.decode_limit}, options, {}, inference.axes};
  one.axes = infer_file_axes(sample, Paths(sample.size()), one);
  add_file(sample[0], "", one);
  const ShardSpec& model = one.shards[0].spec;
  if (model.storage != Storage::kImageArrays || model.count != 1) {
    refuse(sample[0],
           "is read as {} images, but {} must be one. If it is one, give --axes, such as HW "
           "or CHW.",
           model.count,
           shard.table.empty() ? "a file in a class folder" : "a file that a table lists");
  }
  for (std::string& warning : one.warnings) inference.warn(std::move(warning));
  shard.storage = Storage::kArrayFiles;
  shard.array = (*model.items)[0];
  shard.axes = model.axes;
}

void add_files(Paths files, std::string part, const std::string& where, bool of_folder,
               Inference& inference) {
  std::sort(files.begin(), files.end(), natural_less);
  // Also those that only decide what is read.
  inference.inputs.insert(inference.inputs.end(), files.begin(), files.end());
  const bool takes_all = part == "all";
  leave_out_companions(files, takes_all, inference);
  part = takes_all ? "" : keep_split(files, part, where, of_folder, inference);
  check_order(
      std::ssize(files), [&](int64_t index) -> std::string_view { return files[index]; },
      inference);
  const Paths labels = find_label_files(files);
  const std::set<std::string> shards(files.begin(), files.end());
  const size_t first = inference.shards.size();
  const std::string given =
      std::exchange(inference.axes, infer_file_axes(files, labels, inference));
  const ShardSpec* recorded = inference.recorded("");
  if (recorded != nullptr && recorded->storage == Storage::kArrayFiles) part = recorded->array;
  size_t notes = 0;
  for (size_t i = 0; i < files.size(); ++i) {
    add_shard(files[i], part, shards.contains(labels[i]) ? "" : labels[i], inference);
    if (i == 0) notes = inference.notes.size();
    inference.notes.resize(notes);  // the first speaks for all
  }
  inference.axes = given;
  if (files.size() > 1) join_single_images(inference.shards, first);
}

}  // namespace simclr
