// Runs jobs side by side, in threads that sleep between calls.

#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#if !defined(_WIN32)
#include <pthread.h>
#endif
#if defined(__GLIBC__)
#include <sched.h>
#endif

#include "interface.h"
#include "processor.h"

// Does one job. No two threads have the same `seat` at once, so it can index their working memory. It must not throw.
using Work = std::function<void(Size job, Size seat)>;

// The jobs of one call. Each goes to the thread that asks first, so a helper that wakes late holds nothing up.
struct Jobs {
    const Work& work;
    const Size count;
    Size free_seats;  // For helpers. The caller has seat 0.
    std::atomic<Size> next{0};
    std::atomic<Size> busy_helpers{0};

    void take_until_none_is_left(Size seat) {
        [[maybe_unused]] const FlushToZero flush;
        for (Size job = next++; job < count; job = next++) work(job, seat);
    }
};

// The helper threads of the process. Several threads may call `run` at once.
class ThreadPool {
  public:
    // The pool is never destroyed, since its threads may be asleep in it when the process ends.
    static ThreadPool& instance() { return *instance_; }

    void run(Jobs& jobs) {
        invite_helpers(jobs);
        jobs.take_until_none_is_left(0);
        wait_for_helpers(jobs);
    }

  private:
    static ThreadPool* create_first() {
#if !defined(_WIN32)
        // A forked child has none of the helpers, and a lock may have been held by one of them.
        pthread_atfork(nullptr, nullptr, [] { instance_ = new ThreadPool; });
#endif
        return new ThreadPool;
    }

    void invite_helpers(Jobs& jobs) {
        const Size wanted = jobs.free_seats;
        {
            const std::lock_guard lock(mutex_);
            start_helpers(wanted);
            keep_helpers_off_this_core();
            open_.push_back(&jobs);
        }
        for (Size i = 0; i < wanted; ++i) has_work_.notify_one();
    }

    void wait_for_helpers(Jobs& jobs) {
        std::unique_lock lock(mutex_);
        close(jobs);
        helper_is_done_.wait(lock, [&] { return jobs.busy_helpers == 0; });
    }

    void close(Jobs& jobs) { open_.erase(std::remove(open_.begin(), open_.end(), &jobs), open_.end()); }

    void start_helpers(Size wanted) {
        try {
            while (Size(helpers_.size()) < wanted) helpers_.emplace_back([this] { help(); });
        } catch (const std::system_error&) {
            // With no more threads to be had, those that there are do all the jobs.
        }
    }

    void help() {
        std::unique_lock lock(mutex_);
        while (true) {
            has_work_.wait(lock, [&] { return !open_.empty(); });
            Jobs& jobs = *open_.front();
            const Size seat = jobs.free_seats--;
            if (jobs.free_seats == 0) close(jobs);
            ++jobs.busy_helpers;
            lock.unlock();
            jobs.take_until_none_is_left(seat);
            lock.lock();
            --jobs.busy_helpers;
            helper_is_done_.notify_all();
        }
    }

    // Linux often queues a thread behind the one that woke it, for milliseconds, while another core is idle.
    void keep_helpers_off_this_core() {
#if defined(__GLIBC__)
        cpu_set_t cores;
        const int this_core = sched_getcpu();
        if (this_core < 0 || sched_getaffinity(0, sizeof cores, &cores) != 0) return;
        if (CPU_COUNT(&cores) > 1) CPU_CLR(this_core, &cores);
        if (!CPU_EQUAL(&cores, &helpers_cores_)) placed_helpers_ = 0;
        helpers_cores_ = cores;
        for (; placed_helpers_ < helpers_.size(); ++placed_helpers_) {
            pthread_setaffinity_np(helpers_[placed_helpers_].native_handle(), sizeof cores, &cores);
        }
#endif
    }

    static inline ThreadPool* instance_ = create_first();

    std::mutex mutex_;
    std::condition_variable has_work_;
    std::condition_variable helper_is_done_;
    std::vector<std::thread> helpers_;
    std::vector<Jobs*> open_;  // Those that have a free seat.
#if defined(__GLIBC__)
    cpu_set_t helpers_cores_{};
    std::size_t placed_helpers_ = 0;
#endif
};

// Calls `work` for each job below `count`, in up to `threads` threads, and returns when all are done.
inline void in_parallel(Size threads, Size count, const Work& work) {
    Jobs jobs{work, count, std::min(threads, count) - 1};
    if (jobs.free_seats > 0) {
        ThreadPool::instance().run(jobs);
    } else {
        jobs.take_until_none_is_left(0);
    }
}

// One of several nearly equal parts of a range.
struct Share {
    Share(Size index, Size shares, Size total) : first(total * index / shares), end(total * (index + 1) / shares) {}
    Size size() const { return end - first; }

    const Size first, end;
};
