// The files below a folder, by kind, in torchvision's order.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "io/dataset/labels/labels.h"
#include "io/util/file_kind.h"
#include "io/util/name_list.h"

namespace simclr {

// Hidden, or left by an operating system or an archiver.
bool is_system_file(std::string_view name);

// One folder's own entries, sorted by their bytes, as Python sorts them.
struct FolderContents {
  // Images of other formats than `only` are skipped. Without it, one that has a converted copy in
  // JPEG or PNG beside it is left out. Throws InputError.
  explicit FolderContents(std::string folder, std::optional<ImageKinds> only = std::nullopt);

  // With the same choice of formats.
  FolderContents below(const std::string& name) const { return FolderContents(path + name, only_); }

  std::string path;  // ends in a slash
  std::vector<std::string> folders;
  std::vector<std::string> images;
  ImageKinds kinds;    // of the images
  int64_t photos = 0;  // how many of them are JPEG or PNG
  std::vector<std::string> arrays;
  std::vector<std::string> archives;  // tar files, which count among the others too
  int64_t others = 0;                 // of kinds that may be data, but are not read
  std::string first_other;            // with what it is

 private:
  struct Found {
    std::string name;
    FileKind kind;
  };

  void add(const std::string& name, unsigned char type, std::vector<Found>& found);
  void add_other(const std::string& name, std::string_view explanation);
  void take_images(std::vector<Found> found);

  std::optional<ImageKinds> only_;
};

// The images in the class folders of a folder, at any depth, and what else is there. Links are
// followed, but not round a loop.
struct ImageFolder {
  // `classes` may name folders that it lacks.
  ImageFolder(const FolderContents& top, std::vector<std::string> classes,
              std::string top_of_names);

  // Takes the folder's own images, without labels, in place of those.
  void flatten(const FolderContents& top);

  std::string root;  // what comes before the images' names
  std::shared_ptr<NameList> images = std::make_shared<NameList>();
  ImageKinds kinds;
  int64_t photos = 0;
  StoredLabels labels;
  std::vector<std::string> arrays;
  int64_t others = 0;
  std::string first_other;

 private:
  void add_images(const FolderContents& contents);
  void add_others(const FolderContents& contents);
};

}  // namespace simclr
