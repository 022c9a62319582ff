// Sharing tasks among XLA's threads.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>

#include "problem.h"
#include "xla/ffi/api/ffi.h"

namespace qlstm {

// Treats denormal numbers as zero while it lives, as XLA does. Gradients fade through them on
// long sequences, where they would be slow; and every thread must round alike.
class FlushDenormals {
 public:
#if defined(__x86_64__)
  FlushDenormals() : saved_(__builtin_ia32_stmxcsr()) { __builtin_ia32_ldmxcsr(saved_ | 0x8040); }
  ~FlushDenormals() { __builtin_ia32_ldmxcsr(saved_); }
#elif defined(__aarch64__)
  FlushDenormals() {
    asm volatile("mrs %0, fpcr" : "=r"(saved_));
    asm volatile("msr fpcr, %0" : : "r"(saved_ | (1 << 24)));
  }
  ~FlushDenormals() { asm volatile("msr fpcr, %0" : : "r"(saved_)); }
#endif

 private:
  uint64_t saved_ = 0;
};

using Task = std::function<void()>;

class Threads {
 public:
  explicit Threads(xla::ffi::ThreadPool& pool) : pool_(pool) {}

  // Runs every task, with help from the pool if they cost enough in all.
  void Run(const std::vector<Task>& tasks, double cost) {
    unfinished_ = tasks.size();
    ForEach(tasks.size(), cost > kWorthAThread ? pool_.num_threads() : 1, [&](int64_t task) {
      tasks[task]();
      --unfinished_;
    });
  }

  // Runs a task's jobs, with its part of the threads that have no task. A thread takes neighbouring
  // jobs, because a processor also fetches the memory beside what it uses.
  void Share(int64_t count, const Job& job) {
    const int64_t threads = std::max<int64_t>(Ceiling(pool_.num_threads(), unfinished_), 1);
    const int64_t runs = std::min(count, 4 * threads);
    ForEach(runs, threads, [&](int64_t run) {
      for (int64_t k = run * count / runs; k < (run + 1) * count / runs; ++k) job(k);
    });
  }

 private:
  // The caller takes jobs too and waits only for those under way, so a busy pool cannot block it.
  void ForEach(int64_t count, int64_t threads, const Job& job) {
    struct Shared {
      std::atomic<int64_t> next{0};
      std::mutex mutex;
      std::condition_variable finished;
      int64_t done = 0;
      bool out_of_memory = false;
    };
    auto shared = std::make_shared<Shared>();
    auto work = [shared, count, job = &job] {
      [[maybe_unused]] FlushDenormals flush;
      for (int64_t k; (k = shared->next++) < count;) {
        bool failed = false;
        try {
          (*job)(k);
        } catch (const std::bad_alloc&) {
          failed = true;
        }
        std::lock_guard lock(shared->mutex);
        shared->out_of_memory |= failed;
        if (++shared->done == count) shared->finished.notify_one();
      }
    };
    for (int64_t i = 1; i < std::min(count, threads); ++i) pool_.Schedule(decltype(work)(work));
    work();
    std::unique_lock lock(shared->mutex);
    shared->finished.wait(lock, [&] { return shared->done == count; });
    if (shared->out_of_memory) throw std::bad_alloc();
  }

  xla::ffi::ThreadPool& pool_;
  std::atomic<int64_t> unfinished_{0};
};

}  // namespace qlstm
