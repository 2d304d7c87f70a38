// matlane: runs an operator on files, through a server.

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "absl/strings/escaping.h"
#include "absl/synchronization/mutex.h"
#include "base/allocator.h"
#include "base/status.h"
#include "client/cli/commands.h"
#include "client/cli/files.h"
#include "client/cli/health.h"
#include "client/cli/load_test.h"
#include "client/cli/print.h"
#include "client/cli/progress.h"
#include "client/cli/saved_programs.h"
#include "client/cli/show.h"
#include "client/cpp/settings.h"
#include "proto/saved_program_reader.h"
#include "tensor/io/output_file.h"
#include "tensor/io/tensor_file.h"

namespace matlane::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

constexpr char kOperandHelp[] =
    "An operand is a .npy, .npz, .mtx, .mtx.gz, .safetensors or SuiteSparse .tar.gz file, an edge\n"
    "list (.txt, .tsv, .csv or .gz), FILE/KEY for one tensor of several, or preloaded:NAME for a\n"
    "tensor that the server has.";

// What every command takes.
struct Common {
  Session session;
  std::vector<std::string> outputs;
  std::string output_format;
};

using Given = std::map<std::string, std::string>;

template <typename Time>
void AddTimeFlag(CLI::App& app, const std::string& name, Time& time, bool zero_allowed,
                 const char* help) {
  const auto set = [=, &time](const std::string& text) {
    const std::optional<std::chrono::nanoseconds> parsed = ParseDuration(text);
    if (!parsed || (parsed->count() == 0 && !zero_allowed)) {
      throw CLI::ValidationError(name, text + " is not a time with a unit, such as 30s");
    }
    time = *parsed;
  };
  app.add_option_function<std::string>(name, set, help)->type_name("TIME");
}

// An empty value is most likely an unset shell variable, and would turn a protection off.
void AddTextFlag(CLI::App& app, const char* name, const char* type, std::string& text,
                 const char* help) {
  app.add_option(name, text, help)->type_name(type)->check([](const std::string& value) {
    return value.empty() ? "the value is empty" : "";
  });
}

// The client reads these flags' variables, as it does for every program.
void AddConnectionFlags(CLI::App& app, Session& session) {
  ConnectOptions& connect = session.connect;
  AddTextFlag(app, "--server", "ADDRESS", session.address,
              "HOST:PORT or unix:PATH; by default MATLANE_SERVER, or 127.0.0.1:50051");
  AddTimeFlag(app, "--retry-for", connect.retry_for, /*zero_allowed=*/true,
              "How long a call is sent again if it is unanswered or finds no room; 10s by default");
  app.add_flag("--tls", connect.tls, "Use TLS; any other --tls flag implies it");
  AddTextFlag(app, "--tls-server-name", "NAME", connect.tls_server_name,
              "The name in the server's certificate, if not its host");
  AddTextFlag(app, "--tls-ca", "FILE", connect.tls_ca,
              "The PEM CA to trust instead of the system's");
  AddTextFlag(app, "--tls-cert", "FILE", connect.tls_cert, "This client's PEM certificate");
  AddTextFlag(app, "--tls-key", "FILE", connect.tls_key, "Its PEM key");
  AddTextFlag(app, "--token-file", "FILE", connect.token_file,
              "Holds a bearer token; by default MATLANE_TOKEN does");
  app.add_flag("--allow-plaintext-token", connect.allow_plaintext_token,
               "Send the token without TLS even to another machine");
}

// A bad variable is refused as its flag would be. A token file is read only to connect.
absl::Status CheckVariables(const Session& session) {
  ConnectOptions options = session.connect;
  options.token = "unread";
  return internal::ResolveSettings(session.address, options).status();
}

void AddCommonFlags(CLI::App& app, Common& common) {
  app.add_option("-o,--output", common.outputs,
                 "A .npy, .npz, .mtx, .mtx.gz or .safetensors file, once for each result; printed "
                 "by default")
      ->allow_extra_args(false)
      ->type_name("FILE");
  app.add_option("--output-format", common.output_format,
                 "npy, npz, mtx, mtx.gz or safetensors, whatever the name, as for -o /dev/stdout")
      ->type_name("FORMAT");
  CallOptions& call = common.session.call;
  AddTimeFlag(
      app, "--timeout", call.timeout, /*zero_allowed=*/false,
      "As 500ms or 30s; by default 5s for health, 10s for load-test's calls, and else none");
  app.add_option("--priority", call.priority, "From -10 to 10; 0 by default");
  app.add_flag("--reproducible", call.reproducible, "The same bits, however it is batched");
  app.add_option("--name", call.name, "Labels the call in the server's logs");
  AddConnectionFlags(app, common.session);
}

CLI::Option* AddValue(CLI::App& app, const std::string& name, const char* help, Given& given) {
  return app.add_option_function<std::string>(
      name, [&given, name](const std::string& text) { given[name] = text; }, help);
}

CLI::Option* AddValues(CLI::App& app, const std::string& name, const char* help, Given& given) {
  const auto set = [&given, name](const std::vector<std::string>& texts) {
    for (size_t i = 0; i < texts.size(); ++i) given[absl::StrCat(name, "[", i, "]")] = texts[i];
  };
  return app.add_option_function<std::vector<std::string>>(name, set, help);
}

void AddCommand(CLI::App& app, const Command& command, Given& given) {
  CLI::App& sub = *app.add_subcommand(command.name, command.help);
  sub.footer((command.operands.empty() ? "" : std::string(kOperandHelp) + "\n") +
             "matlane --help lists the flags that every command takes, such as --server.");
  for (const Operand& operand : command.operands) {
    const auto add = operand.repeated ? AddValues : AddValue;
    add(sub, operand.name, operand.help, given)->type_name("FILE")->required(operand.required);
  }
  for (const Flag& flag : command.flags) {
    if (flag.value != nullptr) {
      AddValue(sub, flag.name, flag.help, given)->type_name(flag.value);
    } else {
      sub.add_flag_callback(
          flag.name, [&given, name = flag.name] { given[name]; }, flag.help);
    }
  }
}

// `names` are the results', if they have any.
absl::Status Deliver(const std::vector<Tensor>& results, const Common& common,
                     const std::vector<std::string>& names = {}) {
  const std::vector<std::string>& outputs = common.outputs;
  const auto label = [&](size_t i) {
    return names.empty() ? "" : absl::Utf8SafeCHexEscape(names[i]) + ": ";
  };
  if (outputs.empty()) {
    for (size_t i = 0; i < results.size(); ++i) {
      RETURN_IF_ERROR(Print(results[i], std::cout << label(i)));
    }
    return absl::OkStatus();
  }
  if (outputs.size() != results.size()) {
    return Invalid("-o is given ", outputs.size(), " times, but the number of results is ",
                   results.size());
  }
  RETURN_IF_ERROR(io::WriteTensors(outputs, results, common.output_format));
  // A summary must not land among a result's bytes, and any stream may be stdout or stderr.
  for (const std::string& output : outputs) {
    ASSIGN_OR_RETURN(const io::Destination destination, io::Destination::Of(output));
    if (destination.is_stream) return absl::OkStatus();
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    std::cout << outputs[i] << ": " << label(i) << Summary(results[i]) << "\n";
  }
  return absl::OkStatus();
}

absl::Status RunOperator(const Command& command, Arguments& arguments, Common& common) {
  const Invocation invoke = command.bind(arguments);
  RETURN_IF_ERROR(arguments.status());
  ASSIGN_OR_RETURN(const Client* client, common.session.client());
  ASSIGN_OR_RETURN(const Reply reply, invoke(*client, common.session.call));
  return Deliver(reply.results, common);
}

absl::Status RunProgram(Arguments& arguments, Common& common) {
  ASSIGN_OR_RETURN(const Reply reply, RunSavedProgram(arguments, common.session));
  return Deliver(reply.results, common, reply.output_names);
}

absl::Status RunCompress(Arguments& arguments, Common& common) {
  const Tensor b = arguments.LocalFile("b");
  RETURN_IF_ERROR(arguments.status());
  ASSIGN_OR_RETURN(const DenseTensor matrix, b.ToDense());
  ASSIGN_OR_RETURN(const CompressedWeights weights, Compress(matrix));
  return Deliver({weights}, common);
}

absl::Status RunShow(Arguments& arguments, Common& /*common*/) {
  if (const auto [path, key] = io::FileAndKey(arguments.Text("x"));
      arguments.IsPath("x") && key.empty()) {
    const io::ReadOptions options = ReadOptionsOf(arguments);
    RETURN_IF_ERROR(arguments.status());
    const Reserve reserve = MachineMemory();
    ASSIGN_OR_RETURN(io::TensorFile file, io::TensorFile::Open(path, reserve, options));
    if (IsSavedProgram(file.archive())) {
      return WithContext(path, ShowSavedProgram(file.archive(), reserve, std::cout));
    }
    return Show(file, reserve, std::cout);
  }
  const Tensor x = arguments.LocalFile("x");
  RETURN_IF_ERROR(arguments.status());
  return WithContext(arguments.Text("x"), Show(x, std::cout));
}

absl::Status RunInfo(Arguments& /*arguments*/, Common& common) {
  ASSIGN_OR_RETURN(const Client* client, common.session.client());
  ASSIGN_OR_RETURN(const ServerInfo info, client->GetInfo(common.session.call));
  Print(info, std::cout);
  return absl::OkStatus();
}

absl::Status RunHealth(Arguments& /*arguments*/, Common& common) {
  RETURN_IF_ERROR(CheckHealth(common.session));
  std::cout << "SERVING\n";
  return absl::OkStatus();
}

absl::Status RunLoadTest(Arguments& arguments, Common& common) {
  return LoadTest(arguments, common.session, std::cout);
}

// A command that is not an operator.
struct Tool {
  Command command;
  absl::Status (*run)(Arguments&, Common&);
};

std::vector<Tool> Tools() {
  return {
      {RunCommand(), RunProgram},
      {{"compress",
        "Compresses a matrix for use as gemm's b; needs no server",
        {{"b", "The matrix"}}},
       RunCompress},
      {{"show",
        "A tensor's statistics and pattern, a file's tensors, or a saved program; needs no server",
        {{"x", "The tensor or the file"}}},
       RunShow},
      {{"info", "The server's device, limits, and preloaded tensors and programs"}, RunInfo},
      {{"health", "Succeeds only if the server is ready for calls; needs no token"}, RunHealth},
      {{"load-test", "Measures the server under a load of checked products", {}, LoadTestFlags()},
       RunLoadTest}};
}

absl::Status Run(const std::string& name, Arguments arguments, Common& common) {
  for (const std::string& output : common.outputs) {
    RETURN_IF_ERROR(io::CheckWritable(output, common.output_format));
  }
  for (const Tool& tool : Tools()) {
    if (name == tool.command.name) return tool.run(arguments, common);
  }
  const auto named = [&](const Command& command) { return name == command.name; };
  return RunOperator(*std::find_if(Commands().begin(), Commands().end(), named), arguments, common);
}

int Main(int argc, char** argv) {
  CLI::App app("Runs a tensor operator on files, through a Matlane server.", "matlane");
  app.set_version_flag("--version", MATLANE_VERSION);
  app.footer(kOperandHelp);
  app.require_subcommand(0, 1)->fallthrough();
  Common common;
  Given given;
  AddCommonFlags(app, common);
  for (const Flag& flag : EdgeListFlags()) {
    AddValue(app, flag.name, flag.help, given)->type_name(flag.value)->group("Edge lists");
  }
  for (const Command& command : Commands()) AddCommand(app, command, given);
  for (const Tool& tool : Tools()) AddCommand(app, tool.command, given);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return kBadUsage;
  }
  if (const absl::Status status = CheckVariables(common.session); !status.ok()) {
    std::cerr << "matlane: " << status.message() << "\n";
    return kBadUsage;
  }

  PoolFreedMemory();
  // Debian builds Abseil with this debugging aid on. It is slow, and aborts.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  ProgressPrinter printer(std::cerr, isatty(STDERR_FILENO) != 0);
  common.session.call.on_progress = [&](const Progress& progress) {
    printer.Update(progress, std::chrono::steady_clock::now());
  };
  const absl::Status status =
      Run(app.get_subcommands()[0]->get_name(), Arguments(given, common.session), common);
  printer.Finish();
  if (status.ok()) return 0;
  std::cerr << "matlane: " << status.message() << "\n";
  return kFailed;
}

}  // namespace
}  // namespace matlane::cli

int main(int argc, char** argv) { return matlane::cli::Main(argc, argv); }
