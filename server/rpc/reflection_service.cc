#include "server/rpc/reflection_service.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include "absl/algorithm/container.h"
#include "grpc/reflection/v1/reflection.pb.h"
#include "proto/grpc_bytes.h"
#include "server/rpc/rpc.h"

namespace matlane::server {
namespace {

using google::protobuf::DescriptorPool;
using google::protobuf::FieldDescriptor;
using google::protobuf::FileDescriptor;
using google::protobuf::FileDescriptorProto;
using Request = grpc::reflection::v1::ServerReflectionRequest;
using Response = grpc::reflection::v1::ServerReflectionResponse;

// What is compiled in, and the v1 service once more under the name v1alpha.
const DescriptorPool& Pool() {
  static const DescriptorPool* const pool = [] {
    const FileDescriptor& v1 = *Request::descriptor()->file();
    FileDescriptorProto alpha;
    alpha.set_name("grpc/reflection/v1alpha/reflection.proto");
    alpha.set_syntax("proto3");
    alpha.set_package("grpc.reflection.v1alpha");
    alpha.add_dependency(v1.name());
    v1.service(0)->CopyTo(alpha.add_service());
    auto* both = new DescriptorPool(DescriptorPool::generated_pool());
    both->BuildFile(alpha);
    return both;
  }();
  return *pool;
}

// With all that it imports. False if there is no file.
bool Describe(const FileDescriptor* file, Response& response) {
  if (file == nullptr) return false;
  std::vector<const FileDescriptor*> files = {file};
  for (size_t next = 0; next < files.size(); ++next) {
    FileDescriptorProto description;
    files[next]->CopyTo(&description);
    response.mutable_file_descriptor_response()->add_file_descriptor_proto(
        description.SerializeAsString());
    for (int i = 0; i < files[next]->dependency_count(); ++i) {
      const FileDescriptor* imported = files[next]->dependency(i);
      if (!absl::c_linear_search(files, imported)) files.push_back(imported);
    }
  }
  return true;
}

bool DescribeExtension(const grpc::reflection::v1::ExtensionRequest& request, Response& response) {
  const auto* type = Pool().FindMessageTypeByName(request.containing_type());
  const FieldDescriptor* extension =
      type == nullptr ? nullptr : Pool().FindExtensionByNumber(type, request.extension_number());
  return extension != nullptr && Describe(extension->file(), response);
}

bool ListExtensions(const std::string& type_name, Response& response) {
  const auto* type = Pool().FindMessageTypeByName(type_name);
  if (type == nullptr) return false;
  std::vector<const FieldDescriptor*> extensions;
  Pool().FindAllExtensions(type, &extensions);
  auto& list = *response.mutable_all_extension_numbers_response();
  list.set_base_type_name(type_name);
  for (const FieldDescriptor* each : extensions) list.add_extension_number(each->number());
  return true;
}

// False if what is asked for is unknown.
bool Answer(const Request& request, const std::vector<std::string>& services, Response& response) {
  switch (request.message_request_case()) {
    case Request::kFileByFilename:
      return Describe(Pool().FindFileByName(request.file_by_filename()), response);
    case Request::kFileContainingSymbol:
      return Describe(Pool().FindFileContainingSymbol(request.file_containing_symbol()), response);
    case Request::kFileContainingExtension:
      return DescribeExtension(request.file_containing_extension(), response);
    case Request::kAllExtensionNumbersOfType:
      return ListExtensions(request.all_extension_numbers_of_type(), response);
    case Request::kListServices:
      for (const std::string& name : services) {
        response.mutable_list_services_response()->add_service()->set_name(name);
      }
      return true;
    case Request::MESSAGE_REQUEST_NOT_SET:
      break;
  }
  return false;
}

// Answers one request after another. It deletes itself.
class Conversation final : public ServerStream::Reactor {
 public:
  Conversation(ServerStream& stream, const std::vector<std::string>& services)
      : stream_(stream), services_(services) {
    stream_.StartRead(message_);
  }

 private:
  void OnReadDone(bool ok) override {
    if (!ok) return stream_.Finish(grpc::Status::OK);
    Response response;
    Request& request = *response.mutable_original_request();
    if (const absl::Status status = ParseSmall(message_, request); !status.ok()) {
      return stream_.Finish(ToGrpc(status));
    }
    response.set_valid_host(request.host());
    if (!Answer(request, services_, response)) {
      response.mutable_error_response()->set_error_code(grpc::NOT_FOUND);
      response.mutable_error_response()->set_error_message("there is no such file or symbol");
    }
    message_ = ToBytes(response);
    stream_.StartWrite(message_);
  }

  void OnWriteDone(bool ok) override {
    message_.Clear();
    ok ? stream_.StartRead(message_) : stream_.Finish(grpc::Status::CANCELLED);
  }

  void OnDone() override { delete this; }

  ServerStream& stream_;
  const std::vector<std::string>& services_;
  grpc::ByteBuffer message_;
};

}  // namespace

ServerStream::Reactor* ReflectionService::Accept(int /*method*/, ServerStream& stream) {
  return new Conversation(stream, listed_);
}

}  // namespace matlane::server
