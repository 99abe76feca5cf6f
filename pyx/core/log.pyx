from cpp cimport core as cpp

cdef object log_sink = None


# An exception in the sink cannot cross C++, so Python reports it as unraisable.
cdef void forward_message(int severity, const char* message) noexcept with gil:
    log_sink(severity, message)


def set_log_sink(sink):
    global log_sink
    log_sink = sink
    cpp.set_log_sink(forward_message)


def log(int severity, str message):
    cpp.log(<cpp.Severity>severity, message.encode(errors="backslashreplace"))
