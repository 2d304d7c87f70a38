#ifndef MATLANE_TESTS_CPP_CLIENT_ENVIRONMENT_H_
#define MATLANE_TESTS_CPP_CLIENT_ENVIRONMENT_H_

#include <cstdlib>
#include <initializer_list>
#include <map>
#include <string>
#include <utility>

namespace matlane {

// Sets variables for a scope, and leaves them unset.
class Environment {
 public:
  Environment(std::initializer_list<std::pair<const std::string, std::string>> variables)
      : variables_(variables) {
    for (const auto& [name, value] : variables_) setenv(name.c_str(), value.c_str(), 1);
  }
  ~Environment() {
    for (const auto& [name, value] : variables_) unsetenv(name.c_str());
  }

 private:
  const std::map<std::string, std::string> variables_;
};

}  // namespace matlane

#endif  // MATLANE_TESTS_CPP_CLIENT_ENVIRONMENT_H_
