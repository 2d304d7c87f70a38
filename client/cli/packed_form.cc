#include "client/cli/packed_form.h"

#include <string_view>

#include "matlane/packed.h"

namespace matlane::cli {
namespace {

constexpr Flag kPacked = {"--packed", "USE",
                          "Fill in the lists for bmm1, bmm2, or their _grad1 or _grad2"};
constexpr Flag kLengths = {"--lengths", "LIST", "With --packed: the sequences' lengths"};
constexpr Flag kHeadSize = {"--head-size", "INTEGER", "With --packed: the width of a head"};
// The only flag of both forms.
constexpr char kHeads[] = "--head-num";

Invocation BindPacked(Arguments& in) {
  in.Require(kLengths.name, "given");
  in.Require(kHeadSize.name, "given");
  const std::vector<int64_t> lengths = in.Integers(kLengths.name).value_or(std::vector<int64_t>());
  const std::optional<PackedUse> use = ParsePackedUse(in.Text(kPacked.name));
  if (!use) in.Reject(kPacked.name, "bmm1, bmm1_grad1, bmm1_grad2, bmm2, bmm2_grad1 or bmm2_grad2");
  const int64_t heads = in.Integer(kHeads).value_or(StridedBatchMatmulOptions().head_num);
  const int64_t head_size = in.Integer(kHeadSize.name).value_or(0);
  const StridedBatchMatmulOptions options =
      in.Check(Packed(use.value_or(PackedUse::kBmm1), lengths, heads, head_size));
  const Tensor a = in.File("a");
  return [a, b = in.File("b"), options](const Client& client, const CallOptions& call) {
    return client.StridedBatchMatmul(a, b, options, call);
  };
}

}  // namespace

void AddPackedForm(Command& command) {
  command.bind = [listed = command](Arguments& in) {
    const bool packed = in.Has(kPacked.name);
    for (const Flag& other : packed ? listed.flags : std::vector{kLengths, kHeadSize}) {
      if (in.Has(other.name) && other.name != std::string_view(kHeads)) {
        in.Reject(other.name, packed ? "left out with --packed" : "left out without --packed");
      }
    }
    return packed ? BindPacked(in) : listed.bind(in);
  };
  command.flags.insert(command.flags.end(), {kPacked, kLengths, kHeadSize});
}

}  // namespace matlane::cli
