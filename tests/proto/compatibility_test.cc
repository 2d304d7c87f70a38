// The schema against released.txt, which lists all that released clients may rely on. To release
// what is new, add the lines that this test prints. No line is ever changed or removed.

#include <algorithm>
#include <fstream>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "gtest/gtest.h"
#include "matlane/v1/service.pb.h"

namespace matlane {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::EnumDescriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::FileDescriptor;
using google::protobuf::MethodDescriptor;
using google::protobuf::OneofDescriptor;
using Facts = std::set<std::string>;

void Add(const EnumDescriptor& type, Facts& facts) {
  for (int i = 0; i < type.value_count(); ++i) {
    facts.insert(
        absl::StrCat(type.full_name(), ".", type.value(i)->name(), " = ", type.value(i)->number()));
  }
}

void Add(const Descriptor& type, Facts& facts) {
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor& field = *type.field(i);
    const OneofDescriptor* oneof = field.real_containing_oneof();
    // An optional field is in a oneof that the compiler made for it.
    facts.insert(absl::StrCat(field.full_name(), " = ", field.number(), ": ",
                              field.is_repeated() ? "repeated " : "",
                              field.containing_oneof() != oneof ? "optional " : "",
                              field.message_type() != nullptr ? field.message_type()->name()
                              : field.enum_type() != nullptr  ? field.enum_type()->name()
                                                              : field.type_name(),
                              oneof != nullptr ? absl::StrCat(" in ", oneof->name()) : ""));
  }
  for (int i = 0; i < type.enum_type_count(); ++i) Add(*type.enum_type(i), facts);
  for (int i = 0; i < type.nested_type_count(); ++i) Add(*type.nested_type(i), facts);
}

// Such a message describes the schema to the generator, and never travels.
bool IsOption(const Descriptor& type) {
  const FileDescriptor& file = *type.file();
  for (int i = 0; i < file.extension_count(); ++i) {
    if (file.extension(i)->message_type() == &type) return true;
  }
  return false;
}

void Add(const FileDescriptor& file, Facts& facts) {
  if (file.package() == "google.protobuf") return;
  for (int i = 0; i < file.dependency_count(); ++i) Add(*file.dependency(i), facts);
  for (int i = 0; i < file.enum_type_count(); ++i) Add(*file.enum_type(i), facts);
  for (int i = 0; i < file.message_type_count(); ++i) {
    if (!IsOption(*file.message_type(i))) Add(*file.message_type(i), facts);
  }
  for (int s = 0; s < file.service_count(); ++s) {
    for (int i = 0; i < file.service(s)->method_count(); ++i) {
      const MethodDescriptor& rpc = *file.service(s)->method(i);
      facts.insert(absl::StrCat(
          rpc.full_name(), "(", rpc.client_streaming() ? "stream " : "", rpc.input_type()->name(),
          "): ", rpc.server_streaming() ? "stream " : "", rpc.output_type()->name()));
    }
  }
}

std::string OnlyIn(const Facts& these, const Facts& others) {
  std::vector<std::string> only;
  std::set_difference(these.begin(), these.end(), others.begin(), others.end(),
                      std::back_inserter(only));
  return absl::StrJoin(only, "\n");
}

TEST(CompatibilityTest, TheSchemaKeepsAllThatWasReleased) {
  Facts current;
  Add(*v1::GetInfoReply::descriptor()->file(), current);
  Facts released;
  std::ifstream file(RELEASED_SCHEMA);
  for (std::string line; std::getline(file, line);) released.insert(line);
  EXPECT_TRUE(OnlyIn(released, current).empty()) << "Changed or gone:\n"
                                                 << OnlyIn(released, current);
  EXPECT_TRUE(OnlyIn(current, released).empty()) << "Not listed:\n" << OnlyIn(current, released);
}

}  // namespace
}  // namespace matlane
