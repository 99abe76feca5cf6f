// Temporary buffers for the passes of one call.
#pragma once

#include <vector>

#include "pixvox/core/array.h"
#include "pixvox/core/launch.h"

namespace pixvox {

// The buffers behind a Scratch. Kept from call to call, they make later calls allocate nothing.
struct Workspace {
  Allocator allocator;  // on a GPU, in place of the usual one if set
  std::vector<Array> buffers;
  int64_t growths = 0;
};

// Passed by value, it is a stack: what a callee takes is free again once that returns.
class Scratch {
 public:
  Scratch(Workspace& workspace, Call& call, const Stream& stream)
      : workspace_(&workspace), call_(&call), stream_(&stream) {}

  const Stream& stream() const { return *stream_; }
  Call& call() const { return *call_; }

  // Uninitialised, and aligned to 256 bytes. `purpose` names it if memory runs out.
  Array take_array(const Shape& shape, DType dtype, const char* purpose = "a batch's features");
  void* take(int64_t bytes) { return bytes ? take_array({bytes}, DType::u8).view.data : nullptr; }
  float* take_floats(int64_t count) { return static_cast<float*>(take(count * sizeof(float))); }
  // From the same allocator, but the caller's to keep.
  Array allocate(const Shape& shape, DType dtype, const char* purpose) const;

  // The address of an array's first element, for use during this call. Null for an absent one.
  template <class T = void>
  T* use(const Array& array) const {
    return array.use_if_given<T>(*call_);
  }

  template <class Operation>
  void launch(Operation operation) const {
    if constexpr (requires { operation.scratch; })
      operation.scratch = Scratch(*this).take(scratch_for(operation, *stream_));
    pixvox::launch(operation, *stream_);
  }

 private:
  Workspace* workspace_;
  Call* call_;
  const Stream* stream_;
  size_t taken_ = 0;
};

// A call with a workspace of its own.
class ScratchCall {
 public:
  ScratchCall(const Stream& stream, Allocator allocator)
      : stream_(stream), workspace_{std::move(allocator)}, call_(stream_) {}

  Scratch scratch() { return {workspace_, call_, stream_}; }
  void* use(const Array& array) { return array.use_if_given(call_); }
  void* take(int64_t bytes) { return scratch().take(bytes); }
  template <class Operation>
  void launch(const Operation& operation) {
    scratch().launch(operation);
  }
  // These three come from the call's allocator. `cast` takes a contiguous floating-point array.
  Array allocate(const Shape& shape, DType dtype) {
    return scratch().allocate(shape, dtype, "a temporary array");
  }
  Array cast(const Array& array, DType dtype);
  Array compacted(const Array& array);

 private:
  const Stream stream_;
  Workspace workspace_;
  Call call_;
};

}  // namespace pixvox
