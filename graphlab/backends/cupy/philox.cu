// Philox4x64-10 as NumPy runs it: block n has the counter n + 1, and gives four words.
typedef unsigned long long Word;

extern "C" __global__ void step(const Word* key, Word* out, Word substream, long long count) {
  const long long block = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  Word words[4] = {(Word)block + 1, 0, 0, 0};
  Word first = *key, second = substream;
  for (int round = 0; round < 10; round++) {
    const Word a = 0xD2E7470EE14C6C93ULL, b = 0xCA5A826395121157ULL;
    const Word next0 = __umul64hi(b, words[2]) ^ words[1] ^ first;
    const Word next2 = __umul64hi(a, words[0]) ^ words[3] ^ second;
    words[1] = b * words[2];
    words[3] = a * words[0];
    words[0] = next0;
    words[2] = next2;
    first += 0x9E3779B97F4A7C15ULL;
    second += 0xBB67AE8584CAA73BULL;
  }
  for (int word = 0; word < 4 && block * 4 + word < count; word++) out[block * 4 + word] = words[word];
}
