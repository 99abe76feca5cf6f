#pragma once

#include <memory>

#include "pixvox/core/device.h"

struct CUstream_st;
struct CUevent_st;

namespace pixvox {

// Where work runs. On the host, work is done by the time its call returns.
struct Stream {
  Device device;
  CUstream_st* handle = nullptr;  // null is the GPU's legacy default stream
  std::shared_ptr<void> owner;    // keeps `handle` valid

  static Stream create(Device device);
  static Stream borrow(Device device, uintptr_t handle, std::shared_ptr<void> owner);

  bool same_as(const Stream& other) const {
    return device == other.device && handle == other.handle;
  }
  bool is_capturing() const;
  // Throws while capturing, which leaves the capture intact where CUDA would void it.
  void require_not_capturing(const char* action) const;
  void synchronize() const;
  // Later work on this stream waits for what `other` holds now.
  void wait_for(const Stream& other) const;
};

class Event {
 public:
  Event(Device device, bool timed);

  void record(const Stream& stream);
  void block(const Stream& stream) const;
  bool is_done() const;
  void synchronize() const;
  double seconds_since(const Event& start) const;

 private:
  Device device_;
  std::shared_ptr<CUevent_st> handle_;
};

}  // namespace pixvox
