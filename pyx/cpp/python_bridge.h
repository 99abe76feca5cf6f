// The two places where C++ has to know about Python: exceptions and ownership.
#pragma once

#include <Python.h>
#include <unistd.h>

#include <memory>

#include "pixvox/core/blas.h"
#include "pixvox/core/error.h"
#include "pixvox/core/kernel.h"
#include "pixvox/core/storage.h"

namespace pixvox::python {

// A tuple with the class for each ErrorKind, set when the module loads.
inline PyObject* error_classes = nullptr;

// Cython calls this inside a catch block.
inline void raise_current_exception() {
  const auto raise = [](ErrorKind kind, const char* message) {
    PyErr_Format(PyTuple_GetItem(error_classes, static_cast<int>(kind)), "%s", message);
  };
  try {
    if (!PyErr_Occurred()) throw;
  } catch (const Error& error) {
    raise(error.kind, error.what());
  } catch (const std::bad_alloc&) {
    raise(ErrorKind::out_of_memory, "out of memory on cpu");
  } catch (const std::exception& error) {
    raise(ErrorKind::device, error.what());
  }
}

// At exit, Python before 3.14 ends a daemon thread that asks for the GIL by unwinding its stack,
// which aborts the process if a destructor is on it. The thread sleeps instead, as in 3.14.
template <class Action>
auto entering_python(Action&& action) {
  try {
    return action();
  } catch (const std::exception&) {
    throw;
  } catch (...) {
    for (;;) pause();
  }
}

// A reference that any thread may drop, with or without the GIL.
inline std::shared_ptr<void> hold(PyObject* object) {
  Py_IncRef(object);
  return {object, [](PyObject* held) {
            if (!Py_IsInitialized()) return;
            entering_python([&] {
              const PyGILState_STATE state = PyGILState_Ensure();
              Py_DecRef(held);
              PyGILState_Release(state);
            });
          }};
}

// `call` sets a Python exception and returns null if the allocator fails.
using AllocatorCall = std::shared_ptr<Storage> (*)(void* allocator, int64_t, const Stream&);

inline Allocator as_allocator(PyObject* allocator, AllocatorCall call) {
  if (allocator == Py_None) return {};
  return [held = hold(allocator), call](int64_t bytes, const Stream& stream) {
    auto storage = entering_python([&] { return call(held.get(), bytes, stream); });
    if (!storage) fail(ErrorKind::out_of_memory, "the allocator failed");
    return storage;
  };
}

// `call` sets a Python exception and returns false if the compiler raises one.
using CompilerCall = bool (*)(void* compiler, const std::string&, int, bool, std::string& code);

inline void use_compiler(PyObject* compiler, CompilerCall call) {
  set_compiler([held = hold(compiler), call](const std::string& source, int capability,
                                             bool is_requested) {
    std::string code;
    if (!entering_python([&] { return call(held.get(), source, capability, is_requested, code); }))
      fail(ErrorKind::device, "the compiler failed");
    return code;
  });
}

// `call` sets a Python exception and returns false if the finder raises one.
using FinderCall = bool (*)(void* finder, std::string& path);

inline void use_blas_finder(PyObject* finder, FinderCall call) {
  set_blas_finder([held = hold(finder), call] {
    std::string path;
    if (!entering_python([&] { return call(held.get(), path); }))
      fail(ErrorKind::device, "the search for cuBLAS failed");
    return path;
  });
}

}  // namespace pixvox::python
