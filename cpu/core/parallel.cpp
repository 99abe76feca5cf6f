// Not OpenMP: its runtime would be shared with PyTorch's, and hangs in a forked child.
#include "parallel.h"

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "pixvox/core/error.h"

namespace pixvox {
namespace {

class ThreadPool {
 public:
  explicit ThreadPool(int workers) {
    for (int i = 0; i < workers; ++i) std::thread([this] { serve(); }).detach();
  }

  void run(int64_t count, const std::function<void(int64_t)>& task) {
    std::lock_guard one_job_at_a_time(turn_);
    Job job{task, count};
    std::unique_lock lock(mutex_);
    job_ = &job;
    ++generation_;
    lock.unlock();
    job_posted_.notify_all();
    job.work();
    lock.lock();
    job_ = nullptr;
    job_left_.wait(lock, [&] { return helpers_ == 0; });
  }

 private:
  struct Job {
    const std::function<void(int64_t)>& task;
    const int64_t count;
    std::atomic<int64_t> next = 0;

    void work() {
      for (int64_t i = next++; i < count; i = next++) task(i);
    }
  };

  void serve() {
    std::unique_lock lock(mutex_);
    for (uint64_t served = 0;; served = generation_) {
      job_posted_.wait(lock, [&] { return job_ && generation_ != served; });
      Job& job = *job_;
      ++helpers_;
      lock.unlock();
      job.work();
      lock.lock();
      if (--helpers_ == 0) job_left_.notify_one();
    }
  }

  std::mutex turn_;
  std::mutex mutex_;
  std::condition_variable job_posted_;
  std::condition_variable job_left_;
  Job* job_ = nullptr;
  uint64_t generation_ = 0;
  int helpers_ = 0;
};

// Never destroyed. A forked child has none of its threads, so it abandons it and makes another.
struct LazyPool {
  std::once_flag made;
  ThreadPool* pool = nullptr;
};
LazyPool* lazy = new LazyPool;
const int fork_handler = pthread_atfork(nullptr, nullptr, [] { lazy = new LazyPool; });

int choose_thread_count() {
  if (const char* setting = std::getenv("PIXVOX_NUM_THREADS"); setting && *setting) {
    constexpr long most = 1024;
    char* end;
    const long count = std::strtol(setting, &end, 10);
    if (*end || count < 1 || count > most) {
      fail(ErrorKind::argument, "PIXVOX_NUM_THREADS is '", setting,
           "'; expected a whole number from 1 to ", most);
    }
    return count;
  }
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return greater(1u, std::thread::hardware_concurrency());
}

}  // namespace

int cpu_thread_count() {
  static const int count = choose_thread_count();
  return count;
}

void cpu::run_tasks(int64_t count, const std::function<void(int64_t)>& task) {
  if (count <= 1 || cpu_thread_count() == 1) {
    for (int64_t i = 0; i < count; ++i) task(i);
    return;
  }
  std::call_once(lazy->made, [] { lazy->pool = new ThreadPool(cpu_thread_count() - 1); });
  lazy->pool->run(count, task);
}

}  // namespace pixvox
