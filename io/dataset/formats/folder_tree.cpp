#include "io/dataset/formats/folder_tree.h"

#include <dirent.h>

#include <unordered_set>

#include "io/util/bytes.h"
#include "io/util/file_kind.h"
#include "io/util/file_system.h"
#include "io/util/other_formats.h"
#include "io/util/refuse.h"
#include "io/util/text.h"

namespace simclr {
namespace {

bool has_array_extension(std::string_view name) {
  if (name.ends_with(".gz")) name.remove_suffix(3);
  return lower_case(name).ends_with("-ubyte") ||
         is_among(extension_of(name),
                  {"h5", "hdf5", "hdf", "he5", "npy", "npz", "idx", "idx1", "idx3", "bin"});
}

using Identity = std::pair<dev_t, ino_t>;

Identity identity_of(const std::string& path) {
  const auto status = status_of(path);
  return status ? Identity{status->st_dev, status->st_ino} : Identity{};
}

void descend(const FolderContents& parent, const std::string& own_name,
             std::vector<Identity>& ancestors, std::vector<FolderContents>& out) {
  const Identity identity = identity_of(parent.path + own_name);
  if (std::find(ancestors.begin(), ancestors.end(), identity) != ancestors.end()) return;
  FolderContents contents = parent.below(own_name);
  ancestors.push_back(identity);
  for (const std::string& name : contents.folders) descend(contents, name, ancestors, out);
  ancestors.pop_back();
  out.push_back(std::move(contents));
}

std::vector<FolderContents> folder_tree(const FolderContents& parent, const std::string& name) {
  std::vector<FolderContents> tree;
  std::vector<Identity> ancestors{identity_of(parent.path)};
  descend(parent, name, ancestors, tree);
  // torchvision sorts on paths that have no slash at the end.
  std::sort(tree.begin(), tree.end(), [](const FolderContents& left, const FolderContents& right) {
    return parent_of(left.path) < parent_of(right.path);
  });
  return tree;
}

}  // namespace

bool is_system_file(std::string_view name) {
  return name.starts_with('.') || name.starts_with("~$") || name == "Icon\r" ||
         is_among(lower_case(name),
                  {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin",
                   "lost+found", "system volume information", "dicomdir"});
}

FolderContents::FolderContents(std::string folder, std::optional<ImageKinds> only)
    : path(std::move(folder)), only_(only) {
  if (!path.ends_with('/')) path += '/';
  std::error_code error;
  const std::vector<FolderEntry> entries = folder_entries(path, error);
  if (error) refuse(path, "cannot be listed ({}). Check its permissions.", error.message());
  std::vector<Found> found;
  for (const auto& [name, type] : entries) {
    if (const std::string_view format = explain_marker_file(name); !format.empty()) {
      ++others;
      first_other = fmt::format("{}{} {}", path, name, format);
    }
    if (!is_system_file(name)) add(name, type, found);
  }
  take_images(std::move(found));
  for (auto* names : {&folders, &images, &arrays, &archives})
    std::sort(names->begin(), names->end());
  // DALI keeps an index beside each shard.
  std::erase_if(arrays, [&](const std::string& name) {
    if (!name.ends_with(".idx")) return false;
    const std::string stem = name.substr(0, name.rfind('.'));
    return std::ranges::binary_search(archives, stem) ||
           std::ranges::binary_search(archives, stem + ".tar");
  });
}

// A file with the extension of a format that is wanted is not opened; its content is judged when it
// is read. Others are, since the web has many a JPEG that is named .webp.
void FolderContents::add(const std::string& name, unsigned char type, std::vector<Found>& found) {
  const std::string extension = extension_of(name);
  const FileKind named = image_kind_of_extension(extension);
  if (type != DT_DIR && is_photo(named)) return found.push_back({name, named});
  if (type != DT_DIR && type != DT_REG) {
    const auto status = status_of(path + name);
    if (status) type = IFTODT(status->st_mode);
  }
  if (type != DT_DIR && is_image(named) && (!only_ || only_->has(named)))
    return found.push_back({name, named});
  if (type == DT_DIR) return folders.push_back(name);
  if (type != DT_REG) return;
  if (has_array_extension(name)) return arrays.push_back(name);
  if (is_among(extension, {"csv", "tsv", "txt", "json", "xml", "md", "html", "yaml", "py"})) return;
  const std::string head = is_readable(path + name) ? File(path + name).head(kSignatureBytes) : "";
  const FileKind kind = kind_of_bytes(head);
  // GIS programs keep overviews and masks in TIFF files beside the image.
  if (kind == FileKind::kTiff && is_among(extension, {"ovr", "msk"})) return;
  if (is_image(kind)) return found.push_back({name, kind});
  if (extension == "mat" && !head.starts_with("MATLAB 5")) return arrays.push_back(name);
  std::string_view mistake = head.empty() ? "" : explain_mistake(head);
  if (kind == FileKind::kZip || head.starts_with("\x1f\x8b")) mistake = "is an archive. Unpack it";
  if (is_among(extension, {"bmp", "heic", "avif", "ppm", "pgm", "jp2"})) {
    mistake = "is an image of a format that is not read. Convert it to PNG";
  }
  if (kind == FileKind::kNumpy || head.starts_with("\x89HDF")) {
    mistake = "holds arrays under an unusual extension. Rename it, or give a quoted pattern";
  }
  // A shard that is empty or damaged must be refused with the others, and not be left out.
  if (kind == FileKind::kTar || extension == "tar") {
    archives.push_back(name);
    mistake = "is a tar archive. Unpack it, or if it is a shard give it or its folder as the data";
  }
  if (!mistake.empty()) add_other(name, mistake);
}

void FolderContents::add_other(const std::string& name, std::string_view explanation) {
  ++others;
  const std::string text = fmt::format("{}{} {}", path, name, explanation);
  if (first_other.empty() || text < first_other) first_other = text;
}

void FolderContents::take_images(std::vector<Found> found) {
  const auto stem = [](const std::string& name) { return name.substr(0, name.rfind('.')); };
  std::unordered_set<std::string> copies;
  if (!only_ && !std::ranges::all_of(found, is_photo, &Found::kind)) {
    for (const auto& [name, kind] : found) {
      if (is_photo(kind)) copies.insert(stem(name));
    }
  }
  for (auto& [name, kind] : found) {
    if (only_ && !only_->has(kind)) continue;
    if (!is_photo(kind) && (copies.contains(name) || copies.contains(stem(name)))) {
      add_other(name, "has a JPEG or PNG of its name beside it. --formats chooses between them");
      continue;
    }
    kinds.add(kind);
    photos += is_photo(kind) ? 1 : 0;
    images.push_back(std::move(name));
  }
}

ImageFolder::ImageFolder(const FolderContents& top, std::vector<std::string> classes,
                         std::string top_of_names)
    : root(std::move(top_of_names)), labels{.names = std::move(classes)} {
  add_others(top);
  for (size_t label = 0; label < labels.names.size(); ++label) {
    if (!std::binary_search(top.folders.begin(), top.folders.end(), labels.names[label])) continue;
    for (const FolderContents& each : folder_tree(top, labels.names[label])) {
      add_others(each);
      add_images(each);
    }
    labels.values.resize(images->size(), label);
  }
}

void ImageFolder::flatten(const FolderContents& top) {
  *images = {};
  kinds = {};
  photos = 0;
  labels = {};
  add_images(top);
}

void ImageFolder::add_images(const FolderContents& contents) {
  kinds.add(contents.kinds);
  photos += contents.photos;
  const std::string prefix = contents.path.substr(root.size());
  for (const std::string& name : contents.images) images->push_back(prefix + name);
}

void ImageFolder::add_others(const FolderContents& contents) {
  others += contents.others;
  if (first_other.empty()) first_other = contents.first_other;
  for (const std::string& name : contents.arrays) arrays.push_back(contents.path + name);
}

}  // namespace simclr
