#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "pixvox/core/storage.h"

struct CUgraphExec_st;

namespace pixvox {

// Recorded GPU work. It keeps alive every buffer that the work uses.
class Graph {
 public:
  explicit Graph(Device device);
  ~Graph();
  Graph(const Graph&) = delete;

  // Work sent here between begin_capture and end_capture is recorded, not run.
  const Stream& capture_stream() const { return capture_stream_; }
  void begin_capture();
  // Replaces any earlier recording, in place where only the kernels' arguments differ.
  void end_capture();
  void abandon_capture() noexcept;
  void capture(const std::function<void(const Stream&)>& work);

  void replay(const Stream& stream);

  // Ties `storage` to the graph that `stream` is capturing, be it ours or another library's.
  static void retain(const Stream& stream, std::shared_ptr<Storage> storage);

 private:
  Stream capture_stream_;
  CUgraphExec_st* executable_ = nullptr;
  std::vector<std::shared_ptr<Storage>> retained_;
  std::vector<std::shared_ptr<Storage>> retained_by_capture_;
};

}  // namespace pixvox
