#include "pixvox/core/scratch.h"

namespace pixvox {

Array Scratch::allocate(const Shape& shape, DType dtype, const char* purpose) const {
  Array array = Array::described(shape, dtype, stream_->device, purpose);
  const int64_t bytes = greater<int64_t>(array.bytes(), 1);
  array.storage = workspace_->allocator && stream_->device.is_gpu()
                      ? workspace_->allocator(round_up(bytes, 256), *stream_)
                      : Storage::allocate(bytes, *stream_, purpose);
  array.view.data = array.storage->data();
  return array;
}

Array Scratch::take_array(const Shape& shape, DType dtype, const char* purpose) {
  Array array = Array::described(shape, dtype, stream_->device, purpose);
  if (taken_ == workspace_->buffers.size()) workspace_->buffers.emplace_back();
  Array& buffer = workspace_->buffers[taken_++];
  if (!buffer || buffer.bytes() < array.bytes()) {
    // Batches that grow a little at a time should not cost an allocation each.
    const int64_t bytes = greater(array.bytes(), buffer ? buffer.bytes() / 8 * 9 : 1);
    buffer = allocate({bytes}, DType::u8, purpose);
    ++workspace_->growths;
  }
  array.storage = buffer.storage;
  array.view.data = buffer.use(*call_);
  return array;
}

Array ScratchCall::cast(const Array& array, DType dtype) {
  const Array result = allocate(array.shape(), dtype);
  trim_and_cast(as_rows(array, stream_), as_rows(result, stream_), stream_);
  return result;
}

Array ScratchCall::compacted(const Array& array) {
  const Array result = allocate(array.shape(), array.view.dtype);
  copy(array, result, stream_);
  return result;
}

}  // namespace pixvox
