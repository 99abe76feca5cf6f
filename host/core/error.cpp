#include "pixvox/core/error.h"

#include <iomanip>

namespace pixvox {

std::string readable_size(double bytes) {
  if (bytes < 1024) return text(bytes, " B");
  const char* prefix = "KMGTPE";
  for (bytes /= 1024; bytes >= 1024 && prefix[1]; bytes /= 1024) ++prefix;
  return text(std::fixed, std::setprecision(1), bytes, " ", *prefix, "iB");
}

}  // namespace pixvox
