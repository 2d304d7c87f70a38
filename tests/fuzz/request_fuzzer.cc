// Any operator or program, from its bytes through planning and lowering to the reference backend,
// and the same bytes as a chunk of an upload.

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "kernels/reference/reference_backend.h"
#include "proto/chunks.h"
#include "proto/codec.h"
#include "proto/parse_cost.h"
#include "server/call/decode_call.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/prepare.h"

namespace matlane::fuzz {
namespace {

using google::protobuf::io::ArrayInputStream;
using server::Call, server::CallRequest, server::MemoryBudget, server::PlannedCall,
    server::ResidentMemory, server::Result, server::Store, server::Team;

// These keep an input quick.
constexpr int64_t kBudgetBytes = 256 << 10;
constexpr double kMostFlops = 1e6;

class OfflineCall final : public Call {
 public:
  using Call::Call;
  absl::StatusOr<PlannedCall> Decode() override { return absl::UnimplementedError(""); }
  void Respond(absl::StatusOr<std::vector<Result>> /*results*/) override {}
};

// Runs a call with all memory that steps are to fill set to `poison`, and gives its reply.
absl::StatusOr<std::string> Run(v1::ExecuteCall message, std::byte poison) {
  const std::unique_ptr<kernels::Backend> backend = kernels::NewReferenceBackend();
  MemoryBudget budget(kBudgetBytes);
  MemoryBudget all_residents(kBudgetBytes);
  Team team(0, "", *backend, budget, all_residents);
  Store store(std::chrono::seconds(1));
  const SparseTensor graph = {.layout = Layout::kCsc,
                              .shape = {2, 2},
                              .compressed_indices = DenseTensor::FromVector<int32_t>({0, 1, 3}),
                              .plain_indices = DenseTensor::FromVector<int32_t>({1, 0, 1}),
                              .values = DenseTensor::FromVector<float>({1, 2, 3})};
  store.preloaded().Set({{"g", server::PreloadedTensor{*team.residents->Keep(
                                   {graph}, ResidentMemory::Place::kDevice)}}});

  CallRequest request = server::TakeRequest(message);
  OfflineCall call(request.method, {&team}, 0, team.memory);
  ASSIGN_OR_RETURN(PlannedCall planned, DecodeCall(std::move(request), store, call));
  RETURN_IF_ERROR(call.memory.Resize(SatAdd(planned.plan.result_bytes, planned.plan.host_bytes)));
  const Reserve reserve = [&](int64_t more) {
    return call.memory.Resize(SatAdd(call.memory.bytes(), more));
  };
  graph::Graph lowered;
  do {
    ASSIGN_OR_RETURN(lowered, planned.Lower(backend->info(), reserve, team.residents.get()));
    RETURN_IF_ERROR(graph::BindOnHost(lowered, reserve));
    kernels::Work& work = lowered.work;
    if (lowered.flops > kMostFlops) return Exhausted("too slow");
    int64_t allocated = 0;
    for (const auto* buffers : {&work.scratch, &work.outputs}) {
      for (const Buffer& buffer : *buffers) {
        std::fill_n(buffer.data(), buffer.size(), poison);
        allocated += buffer.size();
      }
    }
    Require(allocated <= call.memory.bytes(), "all that is allocated was reserved");
    const absl::Status outcome = kernels::RunAlone(*backend, work);
    Require(work.status.ok(), "no input fails a kernel");
    RETURN_IF_ERROR(outcome);
    if (!lowered.last) planned.Advance(lowered);
  } while (!lowered.last);

  WireWriter reply;
  for (const Tensor& result : lowered.results) {
    reply.Message(v1::OperatorReply::kResultsFieldNumber, [&] { Encode(result, reply); });
  }
  return reply.ToString();
}

void TryAsCall(const std::string& bytes) {
  ArrayInputStream in(bytes.data(), static_cast<int>(bytes.size()));
  const std::optional<int64_t> cost = ParseCost(*v1::ExecuteCall::descriptor(), in);
  v1::ExecuteCall message;
  if (!cost || !message.ParseFromString(bytes)) return;
  Require(message.SpaceUsedLong() <= sizeof(message) + 2 * bytes.size() + *cost,
          "parsing takes no more than was foreseen");
  const absl::StatusOr<std::string> reply = Run(message, std::byte{0});
  Require(!absl::IsInternal(reply.status()), "bad input is the caller's error");
  if (!reply.ok()) return;
  Require(reply == Run(message, std::byte{0xff}), "a result shows nothing of unwritten memory");
  v1::OperatorReply parsed;
  Require(parsed.ParseFromString(*reply) && parsed.SerializeAsString() == *reply,
          "the reply is what protobuf would write");
}

void TryAsChunk(const std::string& bytes) {
  const DenseTensor room = *DenseTensor::Zeros(DType::kUInt8, {std::ssize(bytes)});
  ByteCursor unfilled(room);
  ArrayInputStream slices(bytes.data(), static_cast<int>(bytes.size()), /*block_size=*/3);
  const bool plain = ReadPlainChunk(slices, std::ssize(bytes), unfilled).value();
  v1::UploadRequest message;
  const bool parsed = message.ParseFromString(bytes);
  const std::string filled(room.buffer().as<char>().data(), room.size() - unfilled.remaining());
  Require(plain ? parsed && message.data() == filled && !message.has_outline() : filled.empty(),
          "a chunk is read as protobuf would read it");
  if (parsed) DecodeOutline("x", *message.mutable_outline()).IgnoreError();
}

}  // namespace

std::vector<std::string> Seeds() {
  const std::vector<std::pair<std::string, std::string>> operands = {
      {"$D", "{dense {dtype: 2 shape: [2, 2] numbers: [1, 0, -2, 3]}}"},
      {"$V", "{dense {dtype: 2 shape: 2 data: 'abcdefgh'}}"},
      {"$B", "{dense {dtype: 5 shape: [2, 2] data: 'abcd'}}"},
      {"$I", "{dense {dtype: 8 shape: [1, 2] numbers: [1, 0]}}"},
      {"$O", "{dense {dtype: 8 shape: [1, 3] numbers: [0, 2, 2]}}"},
      {"$J", "{dense {dtype: 7 shape: 2 numbers: [1, 1]}}"},
      {"$E", "{dense {dtype: 8 shape: [2, 2] numbers: [1, 0, 1, 1]}}"},
      {"$N", "{dense {dtype: 8 numbers: 3}}"},
      {"$G", "{resident {preloaded: 'g'}}"},
      {"$S",
       "{sparse {layout: 3 shape: [2, 2] compressed_indices {dtype: 7 shape: 3 numbers: [0, 2, 2]}"
       " plain_indices {dtype: 7 shape: 2 numbers: [1, 0]} values {dtype: 2 shape: 2 numbers: [1, "
       "2]}}}"},
      {"$C",
       "{sparse {layout: 2 shape: [2, 2] indices {dtype: 8 shape: [2, 1] numbers: [1, 0]}"
       " values {dtype: 2 shape: 1 numbers: 4}}}"},
      {"$0", "{step_result {step: 0}}"},
      {"$1", "{step_result {step: 1}}"}};
  std::vector<std::string> seeds = {"\x12\x03xyz"};
  const auto add = [&](const std::string& text) {
    v1::ExecuteCall call;
    Require(
        google::protobuf::TextFormat::ParseFromString(absl::StrReplaceAll(text, operands), &call),
        "a seed parses");
    Require(Run(call, std::byte{0}).ok(), "a seed is a valid call");
    seeds.push_back(call.SerializeAsString());
  };
  // NOLINTBEGIN(bugprone-suspicious-missing-comma): some seeds take two lines.
  for (const char* call :
       {"gemm {a $D b $D c $V bias $V scale $V trans_b: true activation: 2 format_out: 7}",
        "gemm {a $B b $B dst_dtype: 7 offset_a: 3}",
        "strided_batch_matmul {a $D b $D m: 1 n: 1 k: 2 lda: 2 ldb: 1 ldc: 1 stride_a: 2 stride_b: "
        "2 stride_c: 1 head_num: 2}",
        "masked_matmul {x $D y $D mask $S beta: 1}",
        "masked_matmul_grad {x $D y $D mask $G grad $C}",
        "sparse_softmax {x $C axis: 0}",
        "sparse_softmax_grad {y $G grad $D}",
        "sparse_matmul {a $G b $D c $V trans_a: true}",
        "sparse_matmul_grad {a $S b $V grad $V}",
        "sparse_attention {q $D k $D v $D mask $S heads: 2}",
        "sparse_attention_grad {q $D k $D v $D mask $G grad $D}",
        "sparse_compressed_tensor {compressed_indices $O plain_indices $I values {dense {dtype: 2 "
        "shape: [1, 2] numbers: [1, 2]}} layout: 4}",
        "sparse_coo_tensor {indices $I values $V size {dims: 9}}",
        "convert {x $S layout: 6 blocksize: [2, 1] dtype: 3}",
        "convert {x $D layout: 3}",
        "elementwise {function: 1 a $D b $V}",
        "layer_norm {x $D weight $V}",
        "reshape {x $D shape: [-1, 1]}",
        "values {x $G}",
        "with_values {x $C values {dense {dtype: 1 shape: 1 numbers: 2}}}"}) {
    add(absl::StrCat("call {", call, "}"));
    add(absl::StrCat(
        "program {steps {", call,
        "} steps {convert {x $0 layout: 2}} steps {values {x $1}}"
        " steps {gemm {a {input: 0} b $D}} inputs $D outputs $1 outputs {step_result {step: 3}}}"));
  }
  // Each is also differentiated, from its sum, with respect to $X and $Y.
  for (const std::string call :
       {"gemm {a $X b $V activation: 3}",
        "elementwise {function: 9 a $X b $X}",
        "elementwise {function: 27 a $X min $V}",
        "elementwise {function: 28 a $X b $V condition $B}",
        "elementwise {function: 5 a $Y b $G}",
        "elementwise {function: 2 a $Y b $X}",
        "permute_dims {x $Y axes: [1, 0]}",
        "slice {x $X axis: 1 start: 1 step: -1}",
        "slice {x $Y stop: 1}",
        "concat {tensors $X tensors $D axis: -1}",
        "broadcast_to {x $X shape: [3, 2, -1]}",
        "take {x $X indices $I axis: 1}",
        "sum {x $Y axis {dims: 0}}",
        "mean {x $X keepdims: true}",
        "max {x $X axis {dims: 1}}",
        "min {x $X}",
        "top_k {x $X k: 1}",
        "layer_norm {x $X bias $V}",
        "rms_norm {x $X weight $V}",
        "log_softmax {x $X axis: 0}",
        "dropout {x $X p: 0.25 seed $N}",
        "attention {q $X k $X v $X heads: 2 causal: true window: 1 lengths $J bias $X}",
        "graph_attention {q $X k $X v $X edges $E score: 3 weight $V edge_k $X edge_v $X bias $V "
        "dropout: 0.5 seed $N}",
        "graph_attention {q $X k $X v $X edges $G heads: 2 score: 2}",
        "segment_reduce {x $X index $J size: 3 reduce: 3}",
        "sparse_matmul {a $Y b $X reduce: 4}",
        "sparse_matmul {a $Y b $G top_k: 1}",
        "sparse_matmul {a $Y b $Y}",
        "sparse_matmul {a $X b $Y}",
        "stop_gradient {x $Y}",
        "eliminate_zeros {x $Y}"}) {
    add(absl::StrCat("call {", absl::StrReplaceAll(call, {{"$X", "$D"}, {"$Y", "$S"}}), "}"));
    add(absl::StrCat("program {steps {",
                     absl::StrReplaceAll(call, {{"$X", "{input: 0}"}, {"$Y", "{input: 1}"}}),
                     "} steps {sum {x $0}} outputs $1 inputs $D inputs $S inputs $N"
                     " backward {output_gradients: 2 with_respect_to: [0, 1]}}"));
  }
  add("call {argmax {x $B axis: 0}}");
  add("call {arange {start: 7 stop: -2 step: -3}}");
  // Symbolic sizes, and a saved result.
  add("program {inputs $D inputs $V inputs $V sizes {kind: 2 b: -1} sizes {kind: 1 a: 3}"
      " sizes {kind: 5 b: 1} sizes {kind: 6 a: 2 b: 1} sizes {kind: 7 a: 2 b: 1}"
      " steps {reshape {x {input: 0} shape: [0, -1]}} size_uses {field: 'shape' size: 3}"
      " steps {arange {stop: 2}} size_uses {step: 1 field: 'start' size: 4}"
      " steps {gemm {a $0 b $V}} steps {elementwise {function: 9 a {step_result {step: 2}} b $1}}"
      " outputs {step_result {step: 3}}"
      " backward {output_gradients: 1 with_respect_to: 0 saved_steps: 2}}");
  // NOLINTEND(bugprone-suspicious-missing-comma)
  return seeds;
}

void Try(const std::string& bytes) {
  TryAsCall(bytes);
  TryAsChunk(bytes);
}

}  // namespace matlane::fuzz
