#include "pixvox/core/scratch.h"

namespace pixvox {

Array Scratch::take_array(const Shape& shape, DType dtype, const char* purpose) {
  Array array = Array::described(shape, dtype, stream_->device, purpose);
  if (taken_ == workspace_->buffers.size()) workspace_->buffers.emplace_back();
  Array& buffer = workspace_->buffers[taken_++];
  if (!buffer || buffer.bytes() < array.bytes()) {
    // Batches that grow a little at a time should not cost an allocation each.
    const int64_t bytes = greater(array.bytes(), buffer ? buffer.bytes() / 8 * 9 : 1);
    buffer = Array::described({bytes}, DType::u8, stream_->device, purpose);
    buffer.storage = workspace_->allocator && stream_->device.is_gpu()
                         ? workspace_->allocator(round_up(bytes, 256), *stream_)
                         : Storage::allocate(bytes, *stream_, purpose);
    buffer.view.data = buffer.storage->data();
    ++workspace_->growths;
  }
  array.storage = buffer.storage;
  array.view.data = buffer.use(*call_);
  return array;
}

}  // namespace pixvox
