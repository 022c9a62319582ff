// Runs a CUDA kernel's own source on the CPU. Each thread of a block is a fibre.
//
// A warp's lanes take turns from one shuffle to the next. A warp runs on alone until it meets a
// barrier, which is as far apart as a card lets warps drift. QLSTM_EMULATE_ORDER=reverse turns
// round the order of the lanes, the warps and the blocks: a race gives another result in one order.
#pragma once

#undef _FORTIFY_SOURCE  // which takes a jump to another stack for an error
#include <math.h>
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <vector>

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/common_interface_defs.h>
#else
#define __sanitizer_start_switch_fiber(...)
#define __sanitizer_finish_switch_fiber(...)
#endif

// All else is hidden, or kernels of different sizes would share their static arrays.
#define QLSTM_VISIBLE extern "C" __attribute__((visibility("default")))

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

static struct { unsigned x, y, z; } threadIdx, blockIdx, gridDim;
static float* shared_floats;  // which start each block as NaNs

namespace {
namespace emulator {

constexpr size_t kStack = 256 << 10;
enum Meeting : unsigned { kShuffle, kBarrier, kExit };

struct Fibre {
  jmp_buf place;
  const void* stack;
  size_t size;
  unsigned shuffles;
  Meeting waiting;
};

std::vector<Fibre> fibres;  // one for each thread, then the caller's
std::vector<std::unique_ptr<char[]>> stacks;
unsigned threads, running, passed[2][1024];
bool reverse, in_step;
void (*entry)(const void*);
const void* arguments;

Fibre& Caller() { return fibres[1024]; }

// _longjmp, because swapcontext makes a system call each time.
__attribute__((noinline)) void Switch(Fibre& from, Fibre& to) {
  if (_setjmp(from.place) == 0) {
    __sanitizer_start_switch_fiber(nullptr, to.stack, to.size);
    _longjmp(to.place, 1);
  }
  __sanitizer_finish_switch_fiber(nullptr, nullptr, nullptr);
}

void Resume(Fibre& from, unsigned next) {
  running = next;
  threadIdx.x = reverse ? threads - 1 - next : next;
  Switch(from, fibres[next]);
}

// Lets the others run until all that this meeting concerns have reached it.
void Meet(Meeting meeting) {
  Fibre& self = fibres[running];
  self.waiting = meeting;
  const unsigned leader = meeting == kShuffle ? running / 32 * 32 : 0;
  in_step &= meeting == fibres[leader].waiting;
  if (!in_step || (meeting == kExit && running + 1 == threads)) return Switch(self, Caller());
  Resume(self, meeting == kShuffle ? leader + (running + 1) % 32 : (running + 1) % threads);
}

// Every lane's value. Two buffers in turn let a lane pass its next value before all have read these.
const unsigned* Exchange(unsigned value) {
  unsigned* values = passed[fibres[running].shuffles++ % 2];
  values[threadIdx.x] = value;
  Meet(kShuffle);
  return values + threadIdx.x / 32 * 32;
}

void FibreMain() {
  __sanitizer_finish_switch_fiber(nullptr, &Caller().stack, &Caller().size);
  Switch(fibres[running], Caller());
  for (;;) {
    entry(arguments);
    Meet(kExit);
  }
}

__attribute__((noinline)) void StartFibre(unsigned number) {
  if (number == stacks.size()) stacks.emplace_back(new char[kStack]);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {};
  fibres[number].stack = context.uc_stack.ss_sp = stacks[number].get();
  fibres[number].size = context.uc_stack.ss_size = kStack;
  context.uc_link = nullptr;
  makecontext(&context, FibreMain, 0);
  running = number;
  if (_setjmp(Caller().place) == 0) {
    __sanitizer_start_switch_fiber(nullptr, fibres[number].stack, kStack);
    setcontext(&context);
  }
  __sanitizer_finish_switch_fiber(nullptr, nullptr, nullptr);
}

}  // namespace emulator
}  // namespace

// Runs every block, one after another. False if a block's threads did not all make the same shuffles
// and barriers, which on a card would hang or give wrong numbers.
QLSTM_VISIBLE bool qlstm_run_grid(void (*kernel)(const void*), const void* given, unsigned x,
                                  unsigned y, unsigned z, unsigned count, unsigned shared) {
  using namespace emulator;
  const char* order = getenv("QLSTM_EMULATE_ORDER");
  reverse = order && !strcmp(order, "reverse");
  entry = kernel, arguments = given, threads = count, gridDim = {x, y, z};
  if (count % 32) return false;
  fibres.resize(1025);
  for (unsigned thread = 0; thread < count; ++thread) StartFibre(thread);
  in_step = true;
  std::vector<float> memory(shared / sizeof(float));
  shared_floats = memory.data();
  for (unsigned n = 0; in_step && n < x * y * z; ++n) {
    const unsigned block = reverse ? x * y * z - 1 - n : n;
    blockIdx = {block % x, block / x % y, block / x / y};
    std::fill(memory.begin(), memory.end(), NAN);
    for (unsigned t = 0; t < count; ++t) fibres[t].shuffles = 0;
    Resume(Caller(), 0);
  }
  return in_step;
}

// What one thread of a kernel runs, given the bytes of the kernel's one argument.
#define QLSTM_EXPORT(kernel, Arguments)                   \
  QLSTM_VISIBLE void kernel##_thread(const void* bytes) { \
    Arguments arguments;                                  \
    memcpy(&arguments, bytes, sizeof arguments);          \
    kernel(arguments);                                    \
  }

// The part of CUDA that the kernels use.

using std::max;
using std::min;

static void __syncthreads() { emulator::Meet(emulator::kBarrier); }

static float __shfl_sync(unsigned, float value, int lane) {
  unsigned bits;
  memcpy(&bits, &value, sizeof bits);
  memcpy(&value, emulator::Exchange(bits) + lane % 32, sizeof bits);
  return value;
}

static float __shfl_xor_sync(unsigned mask, float value, int bits) {
  return __shfl_sync(mask, value, threadIdx.x % 32 ^ bits);
}

static unsigned __ballot_sync(unsigned, bool vote) {
  const unsigned* votes = emulator::Exchange(vote);
  unsigned result = 0;
  for (int lane = 0; lane < 32; ++lane) result |= votes[lane] << lane;
  return result;
}

static float __int_as_float(int bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

#define __ldg(address) (*(address))
#define __popc(bits) __builtin_popcount(bits)
#define cospif(x) float(cos(M_PI * (x)))
#define __ffs(bits) __builtin_ffs(bits)
#define __expf(x) exp2f((x) * 1.44269504f)
#define __fdividef(a, b) ((a) * (1.0f / (b)))
#define rsqrtf(x) (1.0f / sqrtf(x))
