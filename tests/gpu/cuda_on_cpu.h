// Enough of CUDA to run graphlab's kernels on a CPU. The threads of a block that work together are fibers taking turns.
#include <math.h>
#include <string.h>
#include <ucontext.h>
#define __global__
#define __launch_bounds__(threads)
#define __shared__ static
static struct { unsigned x; } blockIdx, blockDim, threadIdx;
template <class To, class From> static To same_bits(From from) { To to; memcpy(&to, &from, sizeof to); return to; }
static double __longlong_as_double(long long bits) { return same_bits<double>(bits); }
static float __uint_as_float(unsigned bits) { return same_bits<float>(bits); }
static unsigned __float_as_uint(float x) { return same_bits<unsigned>(x); }
static unsigned short narrowed(float x) { return same_bits<unsigned short>((_Float16)x); }
static float widened(unsigned short bits) { return same_bits<_Float16>(bits); }
static unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
static unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }

static ucontext_t scheduler, fibers[1024];
static bool waiting[1024];
static unsigned long long offered[1024];
static void __syncthreads() { waiting[threadIdx.x] = true; swapcontext(&fibers[threadIdx.x], &scheduler); }
template <class T> T __shfl_xor_sync(unsigned, T value, int gap) {
  memcpy(&offered[threadIdx.x], &value, sizeof value);
  __syncthreads();
  memcpy(&value, &offered[threadIdx.x ^ gap % 32], sizeof value);
  __syncthreads();
  return value;
}

static void run_thread();
static void run_together() {
  static char stacks[1024][16384];
  for (unsigned thread = 0; thread < blockDim.x; thread++) {
    getcontext(&fibers[thread]);
    fibers[thread].uc_stack.ss_sp = stacks[thread];
    fibers[thread].uc_stack.ss_size = sizeof stacks[thread];
    fibers[thread].uc_link = &scheduler;
    makecontext(&fibers[thread], run_thread, 0);
    waiting[thread] = true;
  }
  while (waiting[0])
    for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++)
      if (waiting[threadIdx.x]) { waiting[threadIdx.x] = false; swapcontext(&scheduler, &fibers[threadIdx.x]); }
}

static unsigned long long* arguments;
extern "C" void launch(unsigned blocks, unsigned threads, bool has_teams, unsigned long long* given) {
  arguments = given;
  blockDim.x = threads;
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
    if (has_teams) run_together();
    else for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) run_thread();
}
