// What a folder is: flat, classes, splits, or files of arrays.
#include <filesystem>

#include "io/dataset/formats/folder_tree.h"
#include "io/dataset/infer/inference.h"
#include "io/util/sample.h"
#include "io/util/sorted.h"

namespace simclr {
namespace {

constexpr int64_t kArrayFilesSampled = 8;
// With fewer, beside files of arrays, they are taken for illustrations.
constexpr int64_t kFewestImagesBesideArrays = 10;
constexpr int kMaxWrappers = 8;
// Beside more folders than this, "train_station" and "test_tube" are classes.
constexpr size_t kMostFoldersBesideSplits = 8;

bool is_published_file(std::string_view name) {
  return (extension_of(name) == "bin" && !hints_of(name).split.empty()) ||
         lower_case(name).ends_with("-ubyte") || name.ends_with("-ubyte.gz");
}

// By the word alone, such as "Training", "val2017" or "seg_test".
Paths folders_of_split(const FolderContents& contents, std::string_view split) {
  Paths found = contents.folders;
  std::erase_if(found, [&](const std::string& name) { return hints_of(name).split != split; });
  prefer(found, [](const std::string& name) { return !split_named(name).empty(); });
  return found;
}

// "train" is also a class, of CIFAR-100 among others, so it alone does not make splits.
bool has_splits(const FolderContents& top, const Inference& inference) {
  const Paths train = folders_of_split(top, "train");
  const size_t others = folders_of_split(top, "").size();
  if (top.folders.empty() || (train.empty() && !top.images.empty())) return false;
  if (others == 0) return true;
  std::vector<std::string_view> splits =
      splits_among(top.folders, others > kMostFoldersBesideSplits);
  for (size_t i = 0; i < splits.size() && inference.legacy() && others <= kMostFoldersBesideSplits;
       ++i) {
    splits[i] = hints_of(top.folders[i]).split;
  }
  const auto has = [&](std::string_view split) {
    return std::count(splits.begin(), splits.end(), split) > 0;
  };
  return train.size() == 1 && (has("train") || others <= 1) &&
         ((has("train") && (has("val") || has("test"))) || !top.below(train[0]).folders.empty());
}

// Archives often unpack to one folder around the real one.
FolderContents unwrapped(FolderContents contents) {
  for (int level = 0; level < kMaxWrappers; ++level) {
    if (contents.folders.size() != 1 || !contents.images.empty() || !contents.arrays.empty() ||
        !hints_of(contents.folders[0]).split.empty()) {
      break;
    }
    FolderContents inner = contents.below(contents.folders[0]);
    if (inner.folders.empty() && inner.arrays.empty() && !inner.images.empty()) break;
    contents = std::move(inner);
  }
  return contents;
}

// Empty for the top itself.
std::string choose_folder(const FolderContents& top, const std::string& part, bool has_tars,
                          Inference& inference) {
  if (std::binary_search(top.folders.begin(), top.folders.end(), part)) return part;
  if (part == "all") return {};
  if (!part.empty()) {
    const Paths found =
        split_named(part).empty() ? Paths() : folders_of_split(top, split_named(part));
    if (found.size() == 1) return found[0];
    if (!top.arrays.empty() || has_tars) return {};
    refuse(top.path, "has no part '{}'. Its folders are: {}.", part, listed(top.folders));
  }
  if (!has_splits(top, inference)) return {};
  if (top.folders.size() == 1) return top.folders[0];
  const Paths train = folders_of_split(top, "train");
  // `bullet_train` and `test_tube` may be classes, unless they have classes inside.
  if (train.size() != 1 ||
      (splits_among(top.folders, /*strict=*/true)[position_in(top.folders, train[0])].empty() &&
       top.below(train[0]).folders.empty() && !inference.legacy())) {
    refuse(top.path, "has the splits {}. Choose one, as in {}:{}, or add :all if they are classes.",
           listed(top.folders), top.path, top.folders[0]);
  }
  inference.note(fmt::format("Of the folders {}, {} is used; :NAME after the path picks another.",
                             listed(top.folders), train[0]));
  return train[0];
}

// Those of the training split come first, so that every split numbers them alike.
Paths classes_of(const FolderContents& contents) {
  std::string real;
  const std::error_code unresolved = retry_operation(contents.path, [&](std::error_code& error) {
    real = std::filesystem::canonical(contents.path, error);
  });
  std::string_view own = contents.path;
  own.remove_suffix(1);
  if (!unresolved && is_among(last_component(own), {".", ".."})) own = real;
  const std::string_view split = hints_of(last_component(own)).split;
  if (split.empty() || split == "train") return contents.folders;
  const std::string above(own.substr(0, own.size() - last_component(own).size()));
  if (!is_readable(above + ".")) return contents.folders;
  const FolderContents parent(above + ".");
  const Paths train = folders_of_split(parent, "train");
  if (train.size() != 1) return contents.folders;
  const Paths known = FolderContents(parent.path + train[0]).folders;
  Paths classes = known;
  std::set_difference(contents.folders.begin(), contents.folders.end(), known.begin(), known.end(),
                      std::back_inserter(classes));
  return classes.size() == known.size() + contents.folders.size() ? contents.folders : classes;
}

// Where images lie both in a folder and below it, the greater number shows which are meant.
ImageFolder list_images(const FolderContents& top, const std::string& root, Inference& inference) {
  ImageFolder folder(top, top.folders.empty() ? Paths() : classes_of(top), root);
  const int64_t loose = std::ssize(top.images);
  const int64_t below = folder.images->size();
  if (loose > 0 && below > 0) {
    inference.warn(
        loose < below
            ? fmt::format("{} images in {} itself, such as {}, are in no class's folder and are "
                          "left out. Move them into one.",
                          loose, top.path, top.images[0])
            : fmt::format("{} is read as a flat folder, so the {} images in its folders are "
                          "left out. Move them up, or the others down.",
                          top.path, below));
  }
  if (loose > 0 && loose >= below) folder.flatten(top);
  return folder;
}

// Each file is one image, and its class is the folder that it is in.
void add_arrays_by_class(const ImageFolder& folder, const FolderContents& top,
                         Inference& inference) {
  const auto names = std::make_shared<NameList>();
  StoredLabels labels{.names = folder.labels.names};
  for (const std::string& file : folder.arrays) {
    names->push_back(file.substr(folder.root.size()));
    const std::string own =
        file.substr(top.path.size(), file.find('/', top.path.size()) - top.path.size());
    if (labels.values.empty() || labels.names[labels.values.back()] != own) {
      labels.values.push_back(std::ranges::find(labels.names, own) - labels.names.begin());
    } else {
      labels.values.push_back(labels.values.back());
    }
  }
  Shard shard{
      {.format = "array folder", .path = folder.root, .count = names->size(), .items = names},
      inference.options.labels.empty() ? std::move(labels) : StoredLabels()};
  Paths sample;
  for (const int64_t index : spread_sample(names->size(), kArrayFilesSampled))
    sample.push_back(folder.arrays[index]);
  describe_array_files(sample, shard.spec, inference);
  inference.shards.push_back(std::move(shard));
  inference.inputs.push_back(folder.root);
}

void add_images(ImageFolder folder, const FolderContents& top, Inference& inference) {
  const auto is_numpy = [](const std::string& file) {
    return is_among(extension_of(file), {"npy", "npz"});
  };
  if (folder.images->size() == 0 && top.arrays.empty() && !folder.arrays.empty() &&
      std::ranges::all_of(folder.arrays, is_numpy)) {
    return add_arrays_by_class(folder, top, inference);
  }
  if (folder.images->size() == 0) {
    if (folder.others > 0) refuse(top.path, "has no image that is read. {}.", folder.first_other);
    refuse(top.path,
           "has no images. Give a folder of {} files, or of HDF5, NumPy, IDX, tar, STL-10 or "
           "CIFAR files.",
           inference.options.formats.value_or(ImageKinds::all()).names());
  }
  std::erase_if(folder.arrays, [&](const std::string& file) {
    return is_same_file(file, inference.label_file.path);
  });
  if (!folder.arrays.empty())
    inference.warn("Beside the images, these are not read: " + listed(folder.arrays) + ".");
  const NameList& names = *folder.images;
  const bool has_tiff = folder.kinds.has(FileKind::kTiff);
  const bool has_dicom = folder.kinds.has(FileKind::kDicom);
  if (!inference.options.formats && int{folder.photos > 0} + int{has_tiff} + int{has_dicom} > 1) {
    inference.warn(
        fmt::format("{} mixes {} files, and all are read. If some are previews or masks, choose "
                    "with --formats.",
                    top.path, folder.kinds.names()));
  }
  check_order(
      names.size(), [&](int64_t index) { return names[index]; }, inference);
  Shard& shard = inference.shards.emplace_back(
      Shard{{.storage = Storage::kImageFiles,
             .format = "image folder",
             .path = folder.root,
             .codecs = folder.kinds.names(),
             .count = names.size(),
             .items = folder.images},
            inference.options.labels.empty() ? std::move(folder.labels) : StoredLabels()});
  inference.inputs.push_back(folder.root);
  // Tiny ImageNet keeps its validation images in one folder, and their classes beside it.
  const std::string table = top.path + "val_annotations.txt";
  if (inference.options.labels.empty() && top.folders == Paths{"images"} && path_exists(table)) {
    shard.labels = read_label_file({table, "2"}, {&shard, 1}, "", inference);
  }
}

// And not only lists or a mean image.
bool holds_images(const FolderContents& contents, const Inference& inference) {
  OpenOptions options{.labels = "none", .axes = inference.axes};
  return std::ranges::any_of(contents.arrays, [&](const std::string& name) {
    Inference trial{{inference.peers}, options, {}, inference.axes};
    try {
      add_file(contents.path + name, "", trial);
    } catch (const InputError&) {
      return false;
    }
    return hints_of(name).role != ArrayRole::kOtherData;
  });
}

// A run that began with nothing but JPEG and PNG goes on so, whatever lies beside them. A packed
// file does not say what it was made from.
std::optional<ImageKinds> formats_to_read(const OpenOptions& options) {
  const TrainingData& run = options.training;
  if (options.formats || !run.resumed) return options.formats;
  const auto has_other_formats = [](const ShardSpec& shard) {
    return !is_among(shard.codecs, {"", "JPEG", "PNG", "JPEG and PNG"});
  };
  if (run.spec &&
      (run.spec->pixels.packed || std::ranges::any_of(run.spec->shards, has_other_formats)))
    return std::nullopt;
  return ImageKinds{FileKind::kJpeg, FileKind::kPng};
}

Paths paths_in(const FolderContents& contents, const Paths& names) {
  Paths paths;
  for (const std::string& name : names) paths.push_back(contents.path + name);
  return paths;
}

// One archive beside images is more likely what they were unpacked from.
bool are_tar_shards(const Paths& tars, int64_t images, const TrainingData& run) {
  if (tars.empty() || images == 0) return !tars.empty();
  if (run.resumed && !(run.spec && run.spec->pixels.packed)) {
    return run.spec &&
           std::ranges::count(run.spec->shards, Storage::kTarMembers, &ShardSpec::storage) > 0;
  }
  return tars.size() > 1 && images < kFewestImagesBesideArrays;
}

}  // namespace

void add_folder(const std::string& path, const std::string& part, Inference& inference) {
  FolderContents given(path, formats_to_read(inference.options));
  // Shards may have a folder beside them, which is then no wrapper.
  Paths tars = paths_in(given, given.archives);
  const FolderContents top = unwrapped(std::move(given));
  if (!top.archives.empty()) tars = paths_in(top, top.archives);
  const auto add_arrays = [&](const FolderContents& contents, const std::string& rest,
                              bool has_default = true) {
    Paths files = paths_in(contents, contents.arrays);
    if (inference.legacy())
      prefer(files, [](const std::string& file) { return extension_of(file) != "mat"; });
    add_files(std::move(files), rest, path, has_default, inference);
  };
  const auto has_only_labels = [&](const FolderContents& contents) {
    return std::ranges::all_of(contents.arrays, [&](const std::string& name) {
      return is_same_file(contents.path + name, inference.label_file.path);
    });
  };
  if (std::any_of(top.arrays.begin(), top.arrays.end(), is_published_file))
    return add_arrays(top, part);
  const std::string chosen = choose_folder(top, part, !tars.empty(), inference);
  if (chosen.empty() && !part.empty() && part != "all") {
    if (tars.empty() || !has_only_labels(top)) return add_arrays(top, part);
    return add_files(std::move(tars), part, path, /*of_folder=*/true, inference);
  }
  const FolderContents inner = chosen.empty() ? top : top.below(chosen);
  if (!chosen.empty()) tars = paths_in(inner, inner.archives);
  ImageFolder folder = list_images(inner, top.path, inference);
  const int64_t images = folder.images->size();
  if (has_only_labels(inner) && has_only_labels(top) &&
      are_tar_shards(tars, images, inference.options.training)) {
    if (const int64_t rest = images + folder.others - std::ssize(inner.archives); rest > 0) {
      inference.warn(
          fmt::format("{}: only its tar shards are read, and not {} other files.", path, rest));
    }
    return add_files(std::move(tars), chosen.empty() ? part : "", path,
                     chosen.empty() || part.empty(), inference);
  }
  if (folder.others > 0) {
    inference.warn(fmt::format("{} files are left out: {}.", folder.others, folder.first_other));
  }
  // A list of labels does not make a few images illustrations.
  const FolderContents& holder = inner.arrays.empty() ? top : inner;
  const bool only_labels = images > 0 && has_only_labels(holder);
  // Arrays beside scans were more likely converted from them than not.
  const int64_t counted = inference.options.formats ? images : folder.photos;
  if (counted >= kFewestImagesBesideArrays || holder.arrays.empty() || only_labels ||
      (images >= kFewestImagesBesideArrays && !holds_images(holder, inference))) {
    return add_images(std::move(folder), inner, inference);
  }
  const int64_t below = std::ssize(folder.arrays) - std::ssize(inner.arrays);
  if (images + below > 0) {
    inference.warn(fmt::format(
        "{}: only its own files of arrays are read, and not {} images and {} "
        "files of arrays in it or in its folders.{}",
        holder.path, images, below,
        images >= kFewestImagesBesideArrays ? " --formats reads the images instead." : ""));
  }
  const bool part_is_used = &holder == &inner && !chosen.empty();
  add_arrays(holder, part_is_used ? "" : part, !part_is_used || part.empty());
}

}  // namespace simclr
