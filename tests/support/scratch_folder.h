#ifndef MATLANE_TESTS_SUPPORT_SCRATCH_FOLDER_H_
#define MATLANE_TESTS_SUPPORT_SCRATCH_FOLDER_H_

#include <cstdlib>
#include <filesystem>
#include <string>

#include "gtest/gtest.h"

namespace matlane {

// A new empty folder, removed with all it holds on destruction.
class ScratchFolder {
 public:
  ScratchFolder() { EXPECT_NE(mkdtemp(path_.data()), nullptr); }
  ~ScratchFolder() { std::filesystem::remove_all(path_); }

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_ = testing::TempDir() + "matlane-XXXXXX";
};

}  // namespace matlane

#endif  // MATLANE_TESTS_SUPPORT_SCRATCH_FOLDER_H_
