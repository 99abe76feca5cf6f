#pragma once

#include <string>

namespace pixvox {

enum class Severity { info, debug, warning, error, success };

using LogSink = void (*)(int severity, const char* message);

void set_log_sink(LogSink sink);

// The sink runs Python code, so never log while holding a lock that Python code could want.
void log(Severity severity, const std::string& message) noexcept;

}  // namespace pixvox
