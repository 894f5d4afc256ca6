// From PATH[:PART] to the pieces of a data set, each opened by the reader of its format.
#include <set>

#include "io/dataset/conversion.h"
#include "io/dataset/infer/arrays.h"
#include "io/dataset/infer/folders.h"
#include "io/dataset/formats/image_files.h"
#include "io/dataset/infer/label_files.h"
#include "io/util/limits.h"
#include "io/dataset/infer/names.h"
#include "io/dataset/formats/records.h"
#include "io/dataset/source.h"
#include "io/dataset/infer/classes.h"

namespace simclr {
namespace {

using Paths = std::vector<std::string>;

constexpr size_t kMostWarnings = 8;

bool is_pattern(const std::string& path) {
  return !path_exists(path) && path.find_first_of("*?[") != std::string::npos;
}

Paths split(std::string_view text, char separator) {
  Paths pieces(1);
  for (const char letter : text) {
    if (letter == separator) {
      pieces.emplace_back();
    } else {
      pieces.back() += letter;
    }
  }
  return pieces;
}

[[noreturn]] void refuse_missing(const std::string& path) {
  if (path.find("://") != std::string::npos) {
    refuse(path, "is an address, not a path. Download the data first.");
  }
  refuse(path, "no such file or folder. Check the path, and that every node can see it.");
}

Paths expand_pattern(const std::string& pattern, const Peers& peers) {
  Paths files = split(peers.once_a_job([&] {
    std::string paths;
    for (const std::string& path : matching_paths(pattern)) (paths += path) += '\0';
    if (paths.empty()) refuse(pattern, "no file matches this pattern. Check the path.");
    return paths;
  }),
                      '\0');
  files.pop_back();
  return files;
}

Meaning meaning_of_file(const std::string& path) {
  const std::string_view name = last_component(path);
  Meaning meaning = meaning_of(name);
  if (lower_case(name).starts_with("data_batch_")) meaning.split = "train";
  return meaning;
}

class Opener {
 public:
  Opener(const OpenOptions& options, const Peers& peers)
      : opening_{{peers, options.decode_limit}, options}, label_file_(parse_spec(options.labels)) {
    if (!names_a_label_file(options.labels)) label_file_ = {};
  }

  Dataset open(const std::string& text) {
    const Spec spec = parse_spec(text);
    for (const std::string& part : split(spec.part, '+')) add(spec.path, part, text);

    std::vector<StoredImagesPointer> sources;
    sources.reserve(pieces_.size());
    for (const Piece& piece : pieces_) sources.push_back(piece.images);
    const StoredImagesPointer images = concatenate(std::move(sources));
    if (images->size() > kMaxImages) {
      refuse(text, "has {} images, above the limit of {}. Use a part of it.", images->size(),
             kMaxImages);
    }
    Labels labels = number_classes(stored_labels(*images, spec), opening_.notes);
    std::shared_ptr<const ImageSource> converted = convert_to_rgb(images, opening_);
    if (opening_.warnings.size() > kMostWarnings) {
      const size_t more = opening_.warnings.size() - kMostWarnings;
      opening_.warnings.resize(kMostWarnings);
      opening_.warn(fmt::format("There are {} more warnings like these.", more));
    }
    inputs_.insert(inputs_.end(), opening_.inputs.begin(), opening_.inputs.end());
    return Dataset({.images = std::move(converted),
                    .labels = std::move(labels),
                    .origin = fmt::format("{} {}", pieces_.front().format, text),
                    .notes = std::move(opening_.notes),
                    .warnings = std::move(opening_.warnings),
                    .inputs = std::move(inputs_),
                    .policy = opening_.options.policy});
  }

 private:
  bool wants_own_labels() const {
    return label_file_.path.empty() && opening_.options.labels != "none";
  }

  StoredLabels stored_labels(const StoredImages& images, const Spec& data) {
    if (!label_file_.path.empty()) {
      const std::string name = fmt::format("{}/{}", last_component(data.path), data.part);
      inputs_.push_back(label_file_.path);
      return read_label_file(label_file_.path, label_file_.part, images, name, opening_);
    }
    if (!wants_own_labels()) return {};
    if (!opening_.options.labels.empty() && !named_labels_are_read_) {
      refuse_missing(parse_spec(opening_.options.labels).path);
    }
    std::vector<StoredLabels> shards;
    std::vector<int64_t> sizes;
    for (Piece& piece : pieces_) {
      shards.push_back(std::move(piece.labels));
      sizes.push_back(piece.images->size());
    }
    return join_labels(std::move(shards), sizes);
  }

  void add(const std::string& path, const std::string& part, const std::string& whole_spec) {
    if (is_pattern(path)) return add_shards(expand_pattern(path, opening_.peers), part, path);
    if (!path_exists(path)) refuse_missing(whole_spec);
    if (!is_folder(path)) return add_file(path, part);
    FolderListing listing = list_folder(path, part, opening_);
    if (listing.array_files.empty()) {
      inputs_.push_back(listing.root);
      pieces_.push_back({open_image_files(listing.root, std::move(listing.images)),
                         std::move(listing.labels), "image folder"});
      return;
    }
    for (std::string& name : listing.array_files) name.insert(0, listing.root);
    keep_default_splits(listing.array_files, part);
    add_shards(std::move(listing.array_files), listing.part_is_used ? "" : part, path);
  }

  // Pre-training takes all that is not held out.
  void keep_default_splits(Paths& files, const std::string& part) {
    if (!part.empty()) return;
    drop_label_files(files);
    const size_t before = files.size();
    prefer(files, [](const std::string& file) {
      return is_among(meaning_of_file(file).split, {"train", "unlabeled"});
    });
    if (files.size() < before) {
      opening_.note("Only the training files are used; :test or :val after the path picks others.");
    }
  }

  static void drop_label_files(Paths& files) {
    std::set<std::string> label_files;
    for (const std::string& file : files) label_files.insert(find_label_file(file));
    prefer(files, [&](const std::string& file) {
      const ArrayRole role = meaning_of_file(file).role;
      // A file that was unpacked beside its .gz is not a second shard.
      const bool unpacked = file.ends_with(".gz") && path_exists(file.substr(0, file.size() - 3));
      return !label_files.contains(file) && !unpacked && role != ArrayRole::kOtherData &&
             (role == ArrayRole::kNone || role == ArrayRole::kImages ||
              extension_of(file) == "npz");
    });
  }

  void add_shards(Paths files, std::string part, const std::string& where) {
    drop_label_files(files);
    const std::string_view wanted = split_named(part);
    const bool by_name = std::any_of(files.begin(), files.end(), [](const std::string& file) {
      return !meaning_of_file(file).split.empty();
    });
    if (!wanted.empty() && by_name) {
      Paths all = files;
      std::erase_if(files,
                    [&](const std::string& file) { return meaning_of_file(file).split != wanted; });
      for (std::string& file : all) file = std::string(last_component(file));
      if (files.empty())
        refuse(where, "has no file of the split '{}', only: {}.", part, listed(all));
      part.clear();
    }
    std::sort(files.begin(), files.end(), natural_less);
    if (files.size() > 100) allow_many_open_files();
    opening_.note(files.size() == 1 ? fmt::format("File: {}.", files[0])
                                    : fmt::format("Files: {}, from {} to {}.", files.size(),
                                                  files.front(), files.back()));
    const int64_t decode_limit = opening_.decode_limit;
    opening_.decode_limit /= std::ssize(files);
    add_file(files[0], part);
    // The first speaks for all.
    const size_t notes = opening_.notes.size();
    for (const std::string& file : std::span(files).subspan(1)) {
      add_file(file, part);
      opening_.notes.resize(notes);
    }
    opening_.decode_limit = decode_limit;
  }

  void add_file(const std::string& path, const std::string& part) {
    Piece piece = open_file(path, part);
    inputs_.push_back(path);
    named_labels_are_read_ = !piece.labels.values.empty();
    if (opening_.options.labels.empty() && piece.labels.values.empty()) {
      if (const std::string beside = find_label_file(path); !beside.empty()) {
        inputs_.push_back(beside);
        piece.labels = read_label_file(beside, "", *piece.images, part, opening_);
      }
    }
    pieces_.push_back(std::move(piece));
  }

  Piece open_file(const std::string& path, const std::string& part) {
    const FileKind kind = kind_of_file(path);
    if (const std::shared_ptr<const Container> container = open_container(path, kind)) {
      Piece piece = discover_images(
          container, part, wants_own_labels() ? OwnLabels::kFind : OwnLabels::kIgnore, opening_);
      piece.format = kind == FileKind::kHdf5 ? "HDF5" : kind == FileKind::kIdx ? "IDX" : "NumPy";
      return piece;
    }
    const bool is_image = kind == FileKind::kJpeg || kind == FileKind::kPng;
    if (!is_image && extension_of(path) != "bin") {
      refuse(path, "is {}not HDF5, NumPy, IDX, JPEG, PNG, or a .bin of STL-10 or CIFAR. {}",
             kind == FileKind::kText ? "text, " : "",
             kind == FileKind::kText
                 ? "If it has labels, give it with --labels, and the images with --data."
                 : "Check the path, or download the file again.");
    }
    if (!part.empty()) refuse(path, "has no parts. Leave out ':{}', or give its folder.", part);
    if (!is_image) return open_records(path, opening_);
    NameList names;
    names.push_back(last_component(path));
    std::string root = path.substr(0, path.size() - names[0].size());
    return {.images = open_image_files(std::move(root), std::move(names)), .format = "image"};
  }

  Opening opening_;
  Spec label_file_;  // no path unless --labels names a file
  bool named_labels_are_read_ = false;
  std::vector<Piece> pieces_;
  Paths inputs_;
};

}  // namespace

Dataset open_dataset(const std::string& spec, const OpenOptions& options, const Peers& peers) {
  return Opener(options, peers).open(spec);
}

}  // namespace simclr
