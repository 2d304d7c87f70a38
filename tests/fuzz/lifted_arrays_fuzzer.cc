// Lifts the arrays out of any bytes, as an operator's request and as a program's, and holds the
// outcome to protobuf's parser.

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/stubs/logging.h>
#include <google/protobuf/text_format.h>

#include "proto/lifted_arrays.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/proto/put_back.h"

namespace matlane::fuzz {
namespace {

template <typename Request>
std::optional<LiftedRequest> Lift(const std::string& bytes, int slice_bytes) {
  google::protobuf::io::ArrayInputStream in(bytes.data(), static_cast<int>(bytes.size()),
                                            slice_bytes);
  int64_t asked = 0;
  return LiftArrays(*Request::descriptor(), in, std::ssize(bytes), [&](int64_t size) {
    asked += size;
    Require(asked <= std::ssize(bytes), "the arrays take no more memory than the message");
    return Buffer::Allocate(size);
  });
}

template <typename Request>
void TryAs(const std::string& bytes) {
  Request expected;
  const bool parses = expected.ParseFromString(bytes);
  // Protobuf reads a number that spans two slices with other code.
  for (const int slice_bytes : {3, 1 << 20}) {
    const std::optional<LiftedRequest> lifted = Lift<Request>(bytes, slice_bytes);
    if (!lifted) continue;
    Request request;
    Require(request.ParseFromString(lifted->rest) == parses, "the rest parses if the whole does");
    if (!parses) continue;
    PutBackOperands(request, lifted->arrays);
    Require(request.SerializeAsString() == expected.SerializeAsString(),
            "the rest and the arrays are what protobuf reads");
  }
}

template <typename Request>
std::string Seed(const std::string& text) {
  Request request;
  Require(google::protobuf::TextFormat::ParseFromString(text, &request), "a seed parses");
  std::string bytes = request.SerializeAsString();
  Require(Lift<Request>(bytes, 3).has_value(), "a seed is lifted");
  return bytes;
}

}  // namespace

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const std::string operand :
       {"{dense {dtype: 2 shape: [1, 2] data: 'abcdefgh'}}",
        "{sparse {layout: 2 shape: 2 indices {data: 'ij'} values {dtype: 5 data: 'v'}}}",
        "{tiled {format: 7 shape: 1 data {data: 'tile'}}}",
        "{compressed_weights {tiles {data: 't'} compress_index {data: 'c'}}}",
        "{resident {handle: 'h' lease_seconds: 2}}"}) {
    seeds.push_back(Seed<v1::GemmRequest>("options {name: 'n' priority: -1} alpha: 2 a " + operand +
                                          " b {dense {data: 'b'}}"));
    seeds.push_back(Seed<v1::RunProgramRequest>(
        "inputs {dense {data: 'x'}} inputs " + operand +
        " steps {gemm {a {input: 0} b {dense {data: 'w'}}}} outputs {dense {offset: 1}}"));
  }
  return seeds;
}

void Try(const std::string& bytes) {
  const google::protobuf::LogSilencer silence;
  TryAs<v1::GemmRequest>(bytes);
  TryAs<v1::RunProgramRequest>(bytes);
}

}  // namespace matlane::fuzz
