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

// One thread's part in a call.
class Worker {
 public:
  Worker(const Program& program, std::span<uint8_t* const> tensors, uint8_t* arena,
         uint8_t* scratch, Barrier& barrier, int thread, int team)
      : program_(program), bases_{nullptr, arena}, barrier_(barrier), thread_(thread), team_(team) {
    bases_.insert(bases_.end(), tensors.begin(), tensors.end());
    bases_.resize(bases_.size() + program.windows.size());
    task_.bases = bases_.data(), task_.scratch = scratch;
  }

  // A timed run waits after each chain of steps. Only one thread keeps the time.
  void time_steps(double* seconds) { is_timed_ = true, seconds_ = seconds; }

  void run_steps() {
    const std::vector<Step>& steps = program_.steps;
    for (size_t first = 0, end; first < steps.size(); first = end) {
      for (end = first + 1; end < steps.size() && steps[end].is_chained;) ++end;
      if (seconds_) lap_ = omp_get_wtime();
      if (steps[first].waits && !is_timed_) wait();
      task_.count = steps[first].tasks;
      for (task_.index = thread_; task_.index < task_.count; task_.index += team_) {
        move_windows();
        for (size_t step = first; step < end; ++step) {
          const Size next = steps[step].next_conv;
          task_.next_conv = next ? &std::get<Conv>(steps[next].op) : nullptr;
          program_.kernels->run(steps[step].op, task_);
          charge(step);
        }
      }
      if (is_timed_) wait();
      charge(end - 1);
    }
  }

  void run_groups(const Batch& batch, Size first, Size end) {
    for (Size group = first; group < end; ++group) {
      const Tokens tokens{batch.groups[group], batch.groups[group + 1] - batch.groups[group],
                          batch.length, batch.starts.data(), batch.strides.data()};
      task_.tokens = &tokens;
      if (group > first) wait();  // The arena is used again.
      run_steps();
    }
  }

  bool has_succeeded() const { return !task_.must_repeat_in_float; }

 private:
  void wait() {
    if (team_ > 1) barrier_.wait(team_, arrivals_);
  }

  void move_windows() {
    uint8_t** base = bases_.data() + bases_.size() - program_.windows.size();
    for (const Window& window : program_.windows) {
      const Size shift = window.start - task_.index * window.bytes;
      *base++ = reinterpret_cast<uint8_t*>(reinterpret_cast<intptr_t>(task_.scratch) + shift);
    }
  }

  void charge(size_t step) {
    if (!seconds_) return;
    const double start = std::exchange(lap_, omp_get_wtime());
    seconds_[step] += lap_ - start;
  }

  const Program& program_;
  std::vector<uint8_t*> bases_;
  Barrier& barrier_;
  const int thread_, team_;
  Task task_{};
  Size arrivals_ = 0;
  bool is_timed_ = false;
  double *seconds_ = nullptr, lap_ = 0;
};

}  // namespace

void Program::add(const Step& step) {
  if (std::holds_alternative<Conv>(step.op)) {
    for (Size i = steps.size(); i-- && !steps[i].next_conv;) steps[i].next_conv = steps.size();
  }
  steps.push_back(step);
}

bool Program::run(std::span<uint8_t* const> tensors, int threads, const Batch* batch,
                  double* seconds) const {
  thread_local Workspace workspace;
  if (is_forked_child) threads = 1;
  const bool is_split = batch && batch->is_split;
  const Size all_arenas = (is_split ? threads : 1) * arena_bytes;
  uint8_t* const memory = workspace.reserve(all_arenas + threads * scratch_bytes);
  Barrier barrier;
  std::atomic<bool> succeeded = true;

  const auto work = [&](int thread, int team) {
    // A split batch has as many teams of one as it has threads.
    const int teams = is_split ? team : 1, own_team = is_split ? thread : 0;
    Worker worker(*this, tensors, memory + own_team * arena_bytes,
                  memory + all_arenas + thread * scratch_bytes, barrier, thread - own_team,
                  team / teams);
    if (seconds) worker.time_steps(thread ? nullptr : seconds);
    if (batch) {
      const Size groups = batch->groups.size() - 1;
      worker.run_groups(*batch, groups * own_team / teams, groups * (own_team + 1) / teams);
    } else {
      worker.run_steps();
    }
    if (!worker.has_succeeded()) succeeded = false;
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
