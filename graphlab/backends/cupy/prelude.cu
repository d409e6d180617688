// What every generated kernel may use.

// In memory, 16-bit floats. In arithmetic, the float32 numbers that they convert to.
struct Float16 {
  unsigned short bits;
  Float16() = default;
  Float16(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  operator float() const { float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x; }
};

struct Bfloat16 {
  unsigned short bits;
  Bfloat16() = default;
  Bfloat16(float x) {
    const unsigned wide = __float_as_uint(x);
    bits = (x != x ? wide | 0x400000 : wide + 0x7FFF + (wide >> 16 & 1)) >> 16;
  }
  operator float() const { return __uint_as_float((unsigned)bits << 16); }
};

// Neighbouring elements that one instruction loads or stores.
template <class T, int COUNT> struct alignas(sizeof(T) * COUNT) Pack { T at[COUNT]; };

// n / size, for an n that is not negative. See `divisor` in source.py.
inline int quotient(int n, int size, int magic, int shift) { return (__umulhi(n, magic) + n) >> shift; }
inline long long quotient(long long n, long long size, long long, long long) { return n / size; }

// Combines x, in a fixed order, among the threads of a block whose numbers differ only in the bits from FIRST up to
// STOP. Both are powers of two.
template <int FIRST, int STOP, class T, class Combine> T among_team(T x, Combine combine) {
  for (int gap = FIRST; gap < STOP && gap < 32; gap *= 2) x = combine(x, (T)__shfl_xor_sync(0xFFFFFFFFu, x, gap));
  const int step = FIRST < 32 ? 32 : FIRST;
  if (STOP > step) {
    __shared__ T parts[STOP < 256 ? 256 : STOP];
    parts[threadIdx.x] = x;
    __syncthreads();
    const int leader = threadIdx.x & ~(STOP - FIRST);
    x = parts[leader];
    for (int gap = step; gap < STOP; gap += step) x = combine(x, parts[leader + gap]);
    __syncthreads();
  }
  return x;
}
