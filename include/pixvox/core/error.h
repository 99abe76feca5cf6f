#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace pixvox {

// Each kind becomes one class of pixvox.errors.
enum class ErrorKind { argument, argument_type, config, device, out_of_memory };

struct Error : std::runtime_error {
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind(kind) {}
  ErrorKind kind;
};

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

template <class... Parts>
[[noreturn]] void fail(ErrorKind kind, const Parts&... parts) {
  throw Error(kind, text(parts...));
}

// 1536 gives "1.5 KiB".
std::string readable_size(double bytes);

}  // namespace pixvox
