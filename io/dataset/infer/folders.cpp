#include "io/dataset/infer/folders.h"

#include <dirent.h>
#include <sys/stat.h>

#include <system_error>

#include <filesystem>
#include "io/util/bytes.h"
#include "io/util/file_kind.h"
#include "io/dataset/infer/names.h"
#include "io/util/file_system.h"

namespace simclr {
namespace {

using Names = std::vector<std::string>;

// With fewer, beside files of arrays, they are taken for illustrations.
constexpr int64_t kFewestImagesBesideArrays = 10;
constexpr int kMaxWrappers = 8;
// Beside more folders than this, "bullet_train" and "test_tube" are classes, as in ImageNet.
constexpr size_t kMostFoldersBesideSplits = 8;

// The listing travels as records: one of these letters, a text and a NUL.
enum Tag : char {
  kRoot = 'r',
  kClass = 'c',
  kLabel = 'l',  // of the images that follow
  kImage = 'i',
  kArrayFile = 'a',
  kPartIsUsed = 'p',
  kNote = 'n',
  kWarning = 'w',
};

bool is_litter(std::string_view name) {
  return name.starts_with('.') || name.starts_with("~$") || name == "Icon\r" ||
         is_among(lower_case(name),
                  {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin",
                   "lost+found", "system volume information"});
}

bool has_image_extension(const std::string& extension) {
  return is_among(extension, {"jpg", "jpeg", "jpe", "jfif", "png"});
}

bool is_official_file(std::string_view name) {
  const std::string lower = lower_case(name);
  return (lower.ends_with(".bin") && !meaning_of(name).split.empty()) ||
         (lower.starts_with("data_batch_") && lower.ends_with(".bin")) ||
         lower.ends_with("-ubyte") || lower.ends_with("-ubyte.gz");
}

bool is_array_file(std::string_view name) {
  if (name.ends_with(".gz")) name.remove_suffix(3);
  return is_official_file(name) ||
         is_among(extension_of(name), {"h5", "hdf5", "hdf", "he5", "npy", "npz", "idx", "bin"});
}

// One folder's own entries, sorted by their bytes, as Python sorts them.
struct Entries {
  std::string path;  // ends in a slash
  Names folders;
  Names images;
  Names arrays;
  int64_t others = 0;       // of kinds that may be data, but are not read
  std::string first_other;  // with what it is

  explicit Entries(std::string folder) : path(std::move(folder)) {
    if (!path.ends_with('/')) path += '/';
    std::error_code error;
    const std::vector<FolderEntry> entries = folder_entries(path, error);
    if (error) refuse(path, "cannot be listed ({}). Check its permissions.", error.message());
    for (const auto& [name, type] : entries) {
      if (!is_litter(name)) add(name, type);
    }
    for (Names* names : {&folders, &images, &arrays}) std::sort(names->begin(), names->end());
  }

 private:
  // A file with an image's extension costs no system call; its content is judged when it is read.
  void add(const std::string& name, unsigned char type) {
    const std::string extension = extension_of(name);
    if (type != DT_DIR && has_image_extension(extension)) return images.push_back(name);
    if (type != DT_DIR && type != DT_REG) {
      const auto status = status_of(path + name);
      if (status) type = IFTODT(status->st_mode);
    }
    if (type == DT_DIR) return folders.push_back(name);
    if (type != DT_REG) return;
    if (is_array_file(name)) return arrays.push_back(name);
    if (is_among(extension, {"csv", "tsv", "txt", "json", "xml", "md", "html", "yaml", "py"}))
      return;
    const std::string head = is_readable(path + name) ? File(path + name).head(512) : "";
    const FileKind kind = kind_of_bytes(head);
    if (kind == FileKind::kJpeg || kind == FileKind::kPng) return images.push_back(name);
    std::string_view mistake = head.empty() ? "" : explain_mistake(head);
    if (kind == FileKind::kZip || head.starts_with("\x1f\x8b"))
      mistake = "is an archive. Unpack it";
    if (is_among(extension, {"bmp", "heic", "avif", "ppm", "pgm", "jp2"})) {
      mistake = "is an image but not JPEG or PNG. Convert it to PNG";
    }
    if (mistake.empty()) return;
    ++others;
    const std::string text = fmt::format("{}{} {}", path, name, mistake);
    if (first_other.empty() || text < first_other) first_other = text;
  }
};

// The split of a folder such as "Training", "val2017" or "seg_test".
std::string_view split_of_folder(std::string_view name) { return meaning_of(name).split; }

Names folders_of_split(const Entries& entries, std::string_view split) {
  Names found;
  for (const std::string& name : entries.folders) {
    if (split_of_folder(name) == split) found.push_back(name);
  }
  prefer(found, [](const std::string& name) { return !split_named(name).empty(); });
  return found;
}

// "train" is also a class, of CIFAR-100 among others, so it alone does not make splits.
bool has_splits(const Entries& entries) {
  const size_t others = folders_of_split(entries, "").size();
  const auto folders_of = [&](std::string_view split) {
    Names found = folders_of_split(entries, split);
    if (others > kMostFoldersBesideSplits) {
      std::erase_if(found, [](const std::string& name) { return split_named(name).empty(); });
    }
    return found;
  };
  const Names train = folders_of("train");
  if (entries.folders.empty() || (train.empty() && !entries.images.empty())) return false;
  if (others == 0) return true;
  return train.size() == 1 && (!folders_of("val").empty() || !folders_of("test").empty() ||
                               !Entries(entries.path + train[0]).folders.empty());
}

// Archives often unpack to one folder around the real one.
Entries unwrapped(Entries entries) {
  for (int level = 0; level < kMaxWrappers; ++level) {
    if (entries.folders.size() != 1 || !entries.images.empty() || !entries.arrays.empty() ||
        !split_of_folder(entries.folders[0]).empty()) {
      break;
    }
    Entries inner(entries.path + entries.folders[0]);
    if (inner.folders.empty() && !inner.images.empty() && inner.arrays.empty()) break;
    entries = std::move(inner);
  }
  return entries;
}

class Walk {
 public:
  std::string run(const std::string& path, const std::string& part) {
    Entries top = unwrapped(Entries(path));
    root_ = top.path;
    if (std::any_of(top.arrays.begin(), top.arrays.end(), is_official_file)) return arrays(top);
    const std::string chosen = choose_folder(top, part);
    if (chosen.empty() && !part.empty()) return arrays(top);
    const std::optional<Entries> inner =
        chosen.empty() ? std::nullopt : std::optional(Entries(root_ + chosen));
    const Entries& entries = inner ? *inner : top;
    const std::string preamble = records_;
    list_images(entries);
    if (images_ < kFewestImagesBesideArrays && !(entries.arrays.empty() && top.arrays.empty())) {
      records_ = entries.arrays.empty() ? "" : preamble;
      if (inner && !entries.arrays.empty()) put(kPartIsUsed, "");
      return arrays(entries.arrays.empty() ? top : entries);
    }
    if (images_ == 0 && others_ > 0) refuse(entries.path, "has no JPEG or PNG. {}.", first_other_);
    if (images_ == 0) {
      refuse(entries.path,
             "has no images. Give a folder of JPEG or PNG files, or of HDF5, NumPy, "
             "IDX, STL-10 or CIFAR files.");
    }
    if (others_ > 0)
      put(kWarning, fmt::format("{} files are left out: {}.", others_, first_other_));
    put(kRoot, root_);
    return std::move(records_);
  }

 private:
  void put(Tag tag, std::string_view text) {
    (records_ += static_cast<char>(tag)).append(text) += '\0';
  }

  std::string arrays(const Entries& entries) {
    put(kRoot, entries.path);
    for (const std::string& name : entries.arrays) put(kArrayFile, name);
    return std::move(records_);
  }

  // Empty for the top itself.
  std::string choose_folder(const Entries& top, const std::string& part) {
    if (!part.empty()) {
      if (std::binary_search(top.folders.begin(), top.folders.end(), part)) return part;
      const Names found =
          split_named(part).empty() ? Names() : folders_of_split(top, split_named(part));
      if (found.size() == 1) return found[0];
      if (!top.arrays.empty()) return {};
      refuse(top.path, "has no part '{}'. Its folders are: {}.", part, listed(top.folders));
    }
    if (!has_splits(top)) return {};
    const Names train = top.folders.size() == 1 ? top.folders : folders_of_split(top, "train");
    if (train.size() != 1) {
      refuse(top.path, "has the splits {}. Choose one, as in {}:{}.", listed(top.folders), top.path,
             top.folders[0]);
    }
    if (top.folders.size() > 1) {
      put(kNote, fmt::format("Of the folders {}, {} is used; :NAME after the path picks another.",
                             listed(top.folders), train[0]));
    }
    return train[0];
  }

  // Those of the training split come first, so that every split numbers them alike.
  static Names classes_of(const Entries& entries) {
    std::string real;
    const std::error_code unresolved = retry_operation(entries.path, [&](std::error_code& error) {
      real = std::filesystem::canonical(entries.path, error);
    });
    std::string_view own = entries.path;
    own.remove_suffix(1);
    if (!unresolved && is_among(last_component(own), {".", ".."})) own = real;
    const std::string_view split = split_of_folder(last_component(own));
    if (split.empty() || split == "train") return entries.folders;
    const std::string above(own.substr(0, own.size() - last_component(own).size()));
    if (!is_readable(above + ".")) return entries.folders;
    const Entries parent(above + ".");
    const Names train = folders_of_split(parent, "train");
    if (train.size() != 1) return entries.folders;
    const Names known = Entries(parent.path + train[0]).folders;
    Names classes = known;
    std::set_difference(entries.folders.begin(), entries.folders.end(), known.begin(), known.end(),
                        std::back_inserter(classes));
    return classes.size() == known.size() + entries.folders.size() ? entries.folders : classes;
  }

  void list_images(const Entries& entries) {
    count_others(entries);
    const size_t start = records_.size();
    const Names classes = entries.folders.empty() ? Names() : classes_of(entries);
    for (size_t label = 0; label < classes.size(); ++label) {
      put(kClass, classes[label]);
      if (!std::binary_search(entries.folders.begin(), entries.folders.end(), classes[label]))
        continue;
      put(kLabel, std::to_string(label));
      std::vector<Entries> below;
      std::vector<Identity> ancestors{identity_of(entries.path)};
      descend(entries.path + classes[label], ancestors, below);
      // torchvision sorts on paths that have no slash at the end.
      std::sort(below.begin(), below.end(), [](const Entries& left, const Entries& right) {
        return parent_of(left.path) < parent_of(right.path);
      });
      for (const Entries& each : below) put_images(each);
    }
    const int64_t loose = std::ssize(entries.images);
    if (loose > 0 && loose < images_) {
      put(kWarning,
          fmt::format("{} images in {} itself, such as {}, are in no class's folder and are "
                      "left out. Move them into one.",
                      loose, entries.path, entries.images[0]));
    } else if (loose > 0) {
      records_.resize(start);
      if (images_ > 0) {
        put(kWarning,
            fmt::format("{} is read as a flat folder, so the {} images in its folders are "
                        "left out. Move them up, or the others down.",
                        entries.path, images_));
      }
      images_ = 0;
      put_images(entries);
    }
  }

  using Identity = std::pair<dev_t, ino_t>;

  static Identity identity_of(const std::string& path) {
    const auto status = status_of(path);
    return status ? Identity{status->st_dev, status->st_ino} : Identity{};
  }

  // Follows links, but not round a loop.
  void descend(const std::string& path, std::vector<Identity>& ancestors,
               std::vector<Entries>& out) {
    const Identity identity = identity_of(path);
    if (std::find(ancestors.begin(), ancestors.end(), identity) != ancestors.end()) return;
    Entries entries(path);
    count_others(entries);
    ancestors.push_back(identity);
    for (const std::string& name : entries.folders) descend(entries.path + name, ancestors, out);
    ancestors.pop_back();
    out.push_back(std::move(entries));
  }

  void put_images(const Entries& entries) {
    const std::string prefix = entries.path.substr(root_.size());
    for (const std::string& name : entries.images) put(kImage, prefix + name);
    images_ += std::ssize(entries.images);
  }

  void count_others(const Entries& entries) {
    others_ += entries.others;
    if (first_other_.empty()) first_other_ = entries.first_other;
  }

  std::string root_;
  std::string records_;
  int64_t images_ = 0;
  int64_t others_ = 0;
  std::string first_other_;
};

}  // namespace

FolderListing list_folder(const std::string& path, const std::string& part, Opening& opening) {
  const std::string records = opening.peers.once_a_job([&] { return Walk().run(path, part); });
  FolderListing listing;
  std::optional<int64_t> label;
  for (size_t at = 0; at < records.size();) {
    const char tag = records[at];
    const std::string_view text = records.c_str() + at + 1;
    at += text.size() + 2;
    if (tag == kImage) listing.images.push_back(text);
    if (tag == kImage && label) listing.labels.values.push_back(*label);
    if (tag == kLabel) label = whole_number(text);
    if (tag == kRoot) listing.root = text;
    if (tag == kClass) listing.labels.names.emplace_back(text);
    if (tag == kArrayFile) listing.array_files.emplace_back(text);
    if (tag == kPartIsUsed) listing.part_is_used = true;
    if (tag == kNote) opening.note(std::string(text));
    if (tag == kWarning) opening.warn(std::string(text));
  }
  listing.images.shrink_to_fit();
  return listing;
}

}  // namespace simclr
