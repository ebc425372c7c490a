// Runs work side by side, in threads that last for one call.

#include <mutex>
#include <thread>
#include <vector>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif
#if defined(__GLIBC__)
#include <pthread.h>
#include <sched.h>
#endif

namespace {

// Gradients that fade over many steps become subnormal, which x86 handles a hundred times more slowly.
class FlushToZero {
#if defined(__x86_64__)
  public:
    FlushToZero() : saved_(_mm_getcsr()) { _mm_setcsr(saved_ | 0x8040); }
    ~FlushToZero() { _mm_setcsr(saved_); }

  private:
    unsigned saved_;
#endif
};

// Linux often queues a new thread behind its parent, where it waits for milliseconds while another core falls idle.
// The thread stays free to move again. It must not have ended, or the C library would take the caller for it.
void move_off_this_core([[maybe_unused]] std::thread& thread) {
#if defined(__GLIBC__)
    cpu_set_t allowed;
    const int here = sched_getcpu();
    if (here < 0 || sched_getaffinity(0, sizeof allowed, &allowed)) return;
    cpu_set_t others = allowed;
    CPU_CLR(here, &others);
    pthread_setaffinity_np(thread.native_handle(), sizeof others, &others);
    pthread_setaffinity_np(thread.native_handle(), sizeof allowed, &allowed);
#endif
}

// Calls `work(i)` for each `i` below `count`.
template <typename Work>
void in_threads(Size count, const Work& work) {
    const auto flushed = [&work](Size i) {
        [[maybe_unused]] const FlushToZero flush;
        work(i);
    };
    std::vector<std::thread> threads;
    threads.reserve(count);
    std::mutex starting;
    starting.lock();
    for (Size i = 1; i < count; ++i) {
        try {
            move_off_this_core(threads.emplace_back([&, i] {
                flushed(i);
                const std::lock_guard until_moved(starting);
            }));
        } catch (const std::exception&) {
            flushed(i);  // With no thread to be had, this one does the share.
        }
    }
    starting.unlock();
    flushed(0);
    for (std::thread& thread : threads) thread.join();
}

}  // namespace
