// The files below a folder, by kind, in torchvision's order.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "io/dataset/labels/labels.h"
#include "io/util/name_list.h"

namespace simclr {

// One folder's own entries, sorted by their bytes, as Python sorts them.
struct FolderContents {
  // Throws InputError.
  explicit FolderContents(std::string folder);

  std::string path;  // ends in a slash
  std::vector<std::string> folders;
  std::vector<std::string> images;
  std::vector<std::string> arrays;
  int64_t others = 0;       // of kinds that may be data, but are not read
  std::string first_other;  // with what it is

 private:
  void add(const std::string& name, unsigned char type);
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
  StoredLabels labels;
  std::vector<std::string> arrays;
  int64_t others = 0;
  std::string first_other;

 private:
  void add_images(const FolderContents& contents);
  void add_others(const FolderContents& contents);
};

}  // namespace simclr
