// matlane: runs an operator on files, through a server.

#include <CLI/CLI.hpp>
#include <iostream>

#include "absl/strings/strip.h"
#include "absl/time/time.h"
#include "client/cli/commands.h"
#include "client/cli/print.h"
#include "tensor/io/tensor_file.h"
#include "tensor/status.h"

namespace matlane::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

// What every command takes.
struct Common {
  std::string server = "127.0.0.1:50051";
  std::vector<std::string> outputs;
  CallOptions call;
};

void AddCommonFlags(CLI::App& app, Common& common) {
  app.add_option("--server", common.server, "HOST:PORT or unix:PATH")
      ->envname("MATLANE_SERVER")
      ->capture_default_str();
  app.add_option("-o,--output", common.outputs,
                 "A .npy, .mtx or .safetensors file, once for each result; printed by default")
      ->allow_extra_args(false)
      ->type_name("FILE");
  const auto set_timeout = [&](const std::string& text) {
    absl::Duration timeout;
    if (!absl::ParseDuration(text, &timeout) || timeout <= absl::ZeroDuration()) {
      throw CLI::ValidationError("--timeout", text + " is not a time with a unit, such as 30s");
    }
    common.call.timeout = absl::ToChronoNanoseconds(timeout);
  };
  app.add_option_function<std::string>("--timeout", set_timeout, "As 500ms or 30s; none by default")
      ->type_name("TIME");
  app.add_option("--priority", common.call.priority, "From -10 to 10; 0 by default");
  app.add_flag("--reproducible", common.call.reproducible, "The same bits, however it is batched");
  app.add_option("--name", common.call.name, "Labels the call in the server's logs");
}

void AddCommand(CLI::App& app, const Command& command, std::map<std::string, std::string>& given) {
  CLI::App& sub = *app.add_subcommand(command.name, command.help);
  sub.footer("matlane --help lists the flags that every command takes, such as -o FILE.");
  const auto add_value = [&](const std::string& name, const char* help) {
    return sub.add_option_function<std::string>(
        name, [&given, name](const std::string& text) { given[name] = text; }, help);
  };
  for (absl::string_view operand : command.operands) {
    const bool optional = absl::ConsumeSuffix(&operand, "?");
    add_value(std::string(operand), "")->type_name("FILE")->required(!optional);
  }
  for (const Flag& flag : command.flags) {
    if (flag.value != nullptr) {
      add_value(flag.name, flag.help)->type_name(flag.value);
    } else {
      sub.add_flag_callback(
          flag.name, [&given, name = flag.name] { given[name]; }, flag.help);
    }
  }
}

absl::Status Deliver(const std::vector<Tensor>& results, const std::vector<std::string>& outputs) {
  if (outputs.empty()) {
    for (const Tensor& result : results) RETURN_IF_ERROR(Print(result, std::cout));
    return absl::OkStatus();
  }
  if (outputs.size() != results.size()) {
    return Invalid("-o is given ", outputs.size(), " times, but the number of results is ",
                   results.size());
  }
  RETURN_IF_ERROR(io::WriteTensors(outputs, results));
  for (size_t i = 0; i < outputs.size(); ++i) {
    std::cout << outputs[i] << ": " << Summary(results[i]) << "\n";
  }
  return absl::OkStatus();
}

absl::Status RunOperator(const Command& command, Arguments& arguments, const Common& common) {
  const Invocation invoke = command.bind(arguments);
  RETURN_IF_ERROR(arguments.status());
  ASSIGN_OR_RETURN(const Client client, Client::Connect(common.server));
  ASSIGN_OR_RETURN(const Reply reply, invoke(client, common.call));
  return Deliver(reply.results, common.outputs);
}

absl::Status RunCompress(Arguments& arguments, const Common& common) {
  const Tensor b = arguments.File("b");
  RETURN_IF_ERROR(arguments.status());
  ASSIGN_OR_RETURN(const DenseTensor matrix, b.ToDense());
  ASSIGN_OR_RETURN(const CompressedWeights weights, Compress(matrix));
  return Deliver({weights}, common.outputs);
}

absl::Status RunInfo(const Common& common) {
  ASSIGN_OR_RETURN(const Client client, Client::Connect(common.server));
  ASSIGN_OR_RETURN(const ServerInfo info, client.GetInfo(common.call));
  Print(info, std::cout);
  return absl::OkStatus();
}

absl::Status Run(const std::string& name, Arguments arguments, const Common& common) {
  for (const std::string& output : common.outputs) RETURN_IF_ERROR(io::CheckWritable(output));
  for (const Command& command : Commands()) {
    if (name == command.name) return RunOperator(command, arguments, common);
  }
  return name == "compress" ? RunCompress(arguments, common) : RunInfo(common);
}

int Main(int argc, char** argv) {
  CLI::App app("Runs a tensor operator on files, through a Matlane server.", "matlane");
  app.set_version_flag("--version", MATLANE_VERSION);
  app.require_subcommand(0, 1)->fallthrough();
  Common common;
  std::map<std::string, std::string> given;
  AddCommonFlags(app, common);
  for (const Command& command : Commands()) AddCommand(app, command, given);
  AddCommand(app, {"compress", "Compresses a matrix for use as gemm's b; needs no server", {"b"}},
             given);
  AddCommand(app, {"info", "The server's device and limits"}, given);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return kBadUsage;
  }

  const absl::Status status = Run(app.get_subcommands()[0]->get_name(), Arguments(given), common);
  if (status.ok()) return 0;
  std::cerr << "matlane: " << status.message() << "\n";
  return kFailed;
}

}  // namespace
}  // namespace matlane::cli

int main(int argc, char** argv) { return matlane::cli::Main(argc, argv); }
