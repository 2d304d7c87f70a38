#include "bench/process.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

namespace matlane::bench {
namespace {

constexpr auto kPatience = std::chrono::seconds(60);

bool HasExited(pid_t id) {
  siginfo_t info = {};
  return waitid(P_PID, id, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

std::string StartOf(int file) {
  std::string text(1 << 16, '\0');
  text.resize(std::max<ssize_t>(0, pread(file, text.data(), text.size(), 0)));
  return text;
}

}  // namespace

absl::StatusOr<std::unique_ptr<ServerProcess>> ServerProcess::Start(
    std::vector<std::string> command, const std::string& announcement) {
  std::vector<char*> argv(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) argv[i] = command[i].data();
  // Unlike a pipe, this never makes the server wait for a reader.
  const int log = memfd_create("log", MFD_CLOEXEC);
  const absl::Cleanup close_log = [log] { close(log); };
  const pid_t id = fork();
  if (id < 0) return absl::UnavailableError("cannot start a process");
  if (id == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(log, STDERR_FILENO);
    execvp(argv[0], argv.data());
    std::perror("exec");
    _exit(1);
  }

  std::unique_ptr<ServerProcess> process(new ServerProcess(id));
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!HasExited(id) && std::chrono::steady_clock::now() < deadline) {
    const std::string text = StartOf(log);
    const size_t at = text.find(announcement);
    if (at != std::string::npos && text.find('\n', at) != std::string::npos) {
      process->port_ = static_cast<int>(std::strtol(&text[at + announcement.size()], nullptr, 10));
      return process;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return absl::UnavailableError(absl::StrCat(command[0], " did not start: ", StartOf(log)));
}

absl::StatusOr<std::unique_ptr<ServerProcess>> ServerProcess::StartMatlane(
    std::vector<std::string> flags, int port) {
  flags.insert(flags.begin(), {SiblingProgram("matlane-server"), "--device=cpu",
                               "--metrics-listen=off", absl::StrCat("--listen=127.0.0.1:", port)});
  return Start(std::move(flags));
}

ServerProcess::~ServerProcess() {
  if (id_ != 0) End(SIGKILL);
}

int ServerProcess::End(int signal) {
  kill(id_, signal);
  int status = 0;
  waitpid(std::exchange(id_, 0), &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

int64_t ServerProcess::StatusBytes(const std::string& field) const {
  std::ifstream status(absl::StrCat("/proc/", id_, "/status"));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field + ":")) return std::stoll(line.substr(field.size() + 1)) << 10;
  }
  return 0;
}

std::string SiblingProgram(const std::string& name) {
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename(name);
}

}  // namespace matlane::bench
