#include "pixvox/core/device.h"

#include <unistd.h>

#include <fstream>
#include <optional>

#include "pixvox/core/scalar.h"

namespace pixvox {
namespace {

// The number after the word `key` in a file, or its first number if there is no key.
std::optional<int64_t> read_number(const char* path, const std::string& key = "") {
  std::ifstream file(path);
  for (std::string word; word != key && file >> word;) {
  }
  int64_t number;
  return file >> number ? std::optional(number) : std::nullopt;
}

}  // namespace

MemoryUse host_memory() {
  MemoryUse use;
  use.total = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  use.free = read_number("/proc/meminfo", "MemAvailable:").value_or(use.total / 1024) * 1024;
  // A container is killed at its own limit, however much the machine has.
  if (const auto limit = read_number("/sys/fs/cgroup/memory.max")) {
    use.total = lesser(use.total, *limit);
    use.free =
        lesser(use.free, *limit - read_number("/sys/fs/cgroup/memory.stat", "anon").value_or(0));
  }
  return use;
}

}  // namespace pixvox
