#include "pixvox/core/log.h"

#include <atomic>

namespace pixvox {

static std::atomic<LogSink> current_sink = nullptr;

void set_log_sink(LogSink sink) { current_sink = sink; }

void log(Severity severity, const std::string& message) noexcept {
  if (const LogSink sink = current_sink) sink(static_cast<int>(severity), message.c_str());
}

}  // namespace pixvox
