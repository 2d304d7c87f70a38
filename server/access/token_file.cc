#include "server/access/token_file.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "base/status.h"

namespace matlane::server {
namespace {

using nlohmann::json;

// Each team is a metric label.
constexpr size_t kMostTeams = 256;
constexpr size_t kLongestName = 63;
constexpr size_t kShortestToken = 16;

bool IsTeamName(const std::string& name) {
  return !name.empty() && name.size() <= kLongestName &&
         std::all_of(name.begin(), name.end(), [](char c) {
           return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
         });
}

bool IsToken(const json& token) {
  const auto* text = token.get_ptr<const std::string*>();
  return text != nullptr && text->size() >= kShortestToken &&
         std::all_of(text->begin(), text->end(), absl::ascii_isgraph);
}

// Takes the units that the flags do, and leaves the number of bytes in `text`.
bool IsSize(std::string& text) {
  try {
    return CLI::AsSizeValue(/*kb_is_1000=*/true)(text).empty();
  } catch (const CLI::ValidationError&) {
    return false;
  }
}

absl::StatusOr<int64_t> QuotaOf(const json& value) {
  std::string text = value.is_string() ? value.get<std::string>() : value.dump();
  int64_t bytes = 0;
  if (IsSize(text) && absl::SimpleAtoi(text, &bytes) && bytes > 0) {
    return bytes;
  }
  return Invalid("memory_quota must be a size such as \"2GiB\"");
}

absl::StatusOr<TeamRule> RuleOf(const json& team) {
  if (!team.is_object()) return Invalid("it must be an object");
  TeamRule rule;
  for (const auto& field : team.items()) {
    const json& value = field.value();
    if (field.key() == "name") {
      if (value.is_string()) rule.name = value;
    } else if (field.key() == "tokens") {
      if (!value.is_array() || !std::all_of(value.begin(), value.end(), IsToken)) {
        return Invalid("tokens must be a list of strings, each of at least ", kShortestToken,
                       " printable ASCII characters and no spaces");
      }
      value.get_to(rule.tokens);
    } else if (field.key() == "memory_quota") {
      ASSIGN_OR_RETURN(rule.memory_quota, QuotaOf(value));
    } else if (field.key() == "max_priority") {
      if (!value.is_number_integer() || std::abs(value.get<double>()) > kMaxPriority) {
        return Invalid("max_priority must be a whole number from ", -kMaxPriority, " to ",
                       kMaxPriority);
      }
      rule.max_priority = value;
    } else {
      return Invalid("it has a field other than name, tokens, memory_quota and max_priority");
    }
  }
  if (!IsTeamName(rule.name)) {
    return Invalid("name must be 1 to ", kLongestName, " letters, digits, '-', '_' or '.'");
  }
  if (!team.contains("tokens")) return Invalid("tokens is missing");
  return rule;
}

absl::StatusOr<std::vector<TeamRule>> RulesOf(std::istream& in) {
  json file;
  try {
    file = json::parse(in, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const json::parse_error& error) {
    // The parser's own message would quote the text.
    return Invalid("it is not valid JSON in UTF-8, from byte ", error.byte, " on");
  } catch (const std::exception&) {
    return Invalid("it cannot be read as JSON");
  }
  if (!file.contains("teams") || !file["teams"].is_array() || file["teams"].size() > kMostTeams) {
    return Invalid("it must be an object whose \"teams\" is a list of at most ", kMostTeams);
  }
  std::vector<TeamRule> rules;
  std::set<std::string> names;
  std::set<std::string> tokens;
  for (const json& team : file["teams"]) {
    const std::string place = absl::StrCat("teams[", rules.size(), "]");
    ASSIGN_OR_RETURN(const TeamRule& rule = rules.emplace_back(), WithContext(place, RuleOf(team)));
    if (!names.insert(rule.name).second) return Invalid(place, ": ", rule.name, " is named twice");
    for (const std::string& token : rule.tokens) {
      if (!tokens.insert(token).second) return Invalid(place, ": a token is listed twice");
    }
  }
  return rules;
}

}  // namespace

absl::StatusOr<std::vector<TeamRule>> ReadTokenFile(const std::string& path) {
  std::ifstream in(path);
  if (!in) return Invalid(path, ": ", std::strerror(errno));
  return WithContext(path, RulesOf(in));
}

}  // namespace matlane::server
