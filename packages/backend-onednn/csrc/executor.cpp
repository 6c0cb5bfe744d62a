#include "executor.h"

#include <omp.h>
#include <pthread.h>
#include <sys/mman.h>

#include <atomic>
#include <new>
#include <thread>
#include <utility>

namespace qcore {
namespace {

constexpr Size kHugePage = 2 << 20;
constexpr std::align_val_t kPage{kHugePage};
constexpr int kSpinsBeforeYield = 4000;

// OpenMP's threads do not survive a fork, and it would wait for them forever.
bool is_forked_child = false;
const int fork_handler = pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });

// Each calling thread keeps one, for all of its programs.
class Workspace {
 public:
  ~Workspace() { operator delete(data_, kPage); }

  uint8_t* reserve(Size bytes) {
    if (bytes > bytes_) {
      operator delete(std::exchange(data_, nullptr), kPage);
      bytes_ = 0;
      if (bytes > kHugePage / 8) bytes += -bytes & (kHugePage - 1);
      data_ = static_cast<uint8_t*>(operator new(bytes, kPage));
      bytes_ = bytes;
#ifdef MADV_HUGEPAGE
      madvise(data_, bytes, MADV_HUGEPAGE);
#endif
    }
    return data_;
  }

 private:
  uint8_t* data_ = nullptr;
  Size bytes_ = 0;
};

// OpenMP's own barrier makes a system call, which takes longer than many layers.
class alignas(128) Barrier {
 public:
  // `expected` is the caller's running count of the arrivals to wait for.
  void wait(int threads, Size& expected) {
    expected += threads;
    arrivals_.fetch_add(1, std::memory_order_acq_rel);
    for (int spins = 0; arrivals_.load(std::memory_order_acquire) < expected; ++spins) {
      if (spins >= kSpinsBeforeYield) {
        spins = kSpinsBeforeYield;
        std::this_thread::yield();
      }
#ifdef __x86_64__
      __builtin_ia32_pause();
#endif
    }
  }

 private:
  std::atomic<Size> arrivals_ = 0;
};

}  // namespace

void Program::add(const Step& step) {
  if (std::holds_alternative<Conv>(step.op)) {
    for (Size i = steps.size(); i-- && !steps[i].next_conv;) steps[i].next_conv = steps.size();
  }
  steps.push_back(step);
}

bool Program::run(std::span<uint8_t*> bases, int threads, double* seconds) const {
  thread_local Workspace workspace;
  if (is_forked_child) threads = 1;
  uint8_t* const arena = bases[1] = workspace.reserve(arena_bytes + threads * scratch_bytes);
  Barrier barrier;
  std::atomic<bool> succeeded = true;

  const auto work = [&](int thread, int team) {
    std::vector<uint8_t*> own_bases(bases.begin(), windows.empty() ? bases.begin() : bases.end());
    own_bases.resize(own_bases.size() + windows.size());
    uint8_t* const scratch = arena + arena_bytes + thread * scratch_bytes;
    Task task{0, 0, windows.empty() ? bases.data() : own_bases.data(), scratch, nullptr, false};
    Size arrivals = 0;
    for (size_t first = 0, end; first < steps.size(); first = end) {
      for (end = first + 1; end < steps.size() && steps[end].is_chained;) ++end;
      double lap = seconds ? omp_get_wtime() : 0;
      const auto charge = [&](size_t step) {
        if (!seconds || thread) return;
        const double start = std::exchange(lap, omp_get_wtime());
        seconds[step] += lap - start;
      };
      if (steps[first].waits && team > 1 && !seconds) barrier.wait(team, arrivals);
      task.count = steps[first].tasks;
      for (task.index = thread; task.index < task.count; task.index += team) {
        for (size_t i = 0; i < windows.size(); ++i) {
          const Size shift = windows[i].start - task.index * windows[i].bytes;
          own_bases[bases.size() + i] =
              reinterpret_cast<uint8_t*>(reinterpret_cast<intptr_t>(scratch) + shift);
        }
        for (size_t step = first; step < end; ++step) {
          const Size next = steps[step].next_conv;
          task.next_conv = next ? &std::get<Conv>(steps[next].op) : nullptr;
          kernels->run(steps[step].op, task);
          charge(step);
        }
      }
      if (seconds) barrier.wait(team, arrivals);
      charge(end - 1);
    }
    if (task.must_repeat_in_float) succeeded = false;
  };

  if (threads == 1) {
    work(0, 1);
  } else {
#pragma omp parallel num_threads(threads)
    work(omp_get_thread_num(), omp_get_num_threads());
  }
  return succeeded;
}

}  // namespace qcore
