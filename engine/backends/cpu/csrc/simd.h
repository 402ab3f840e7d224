// 256-bit vectors. The kernels are written once against this file, which has an AVX2 half and a portable half.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define EXPORT __attribute__((visibility("default")))
#define UNROLLED _Pragma("GCC unroll 16")
#define ROLLED _Pragma("GCC unroll 1")
#define CACHE_LINE 64

typedef float f32x8 __attribute__((vector_size(32), aligned(1), may_alias));
typedef int32_t i32x8 __attribute__((vector_size(32), aligned(1), may_alias));
typedef uint32_t u32x8 __attribute__((vector_size(32), aligned(1), may_alias));
typedef int16_t i16x16 __attribute__((vector_size(32), aligned(1), may_alias));
typedef uint16_t u16x16 __attribute__((vector_size(32), aligned(1), may_alias));
typedef int8_t i8x8 __attribute__((vector_size(8), aligned(1), may_alias));
typedef int8_t i8x16 __attribute__((vector_size(16), aligned(1), may_alias));

#ifdef __clang__
#define SHUFFLE(v, ...) __builtin_shufflevector(v, v, __VA_ARGS__)
#else
#define SHUFFLE(v, ...) __builtin_shuffle(v, (i32x8){__VA_ARGS__})
#endif
#define SWAP_1(v) SHUFFLE(v, 1, 0, 3, 2, 5, 4, 7, 6)
#define SWAP_2(v) SHUFFLE(v, 2, 3, 0, 1, 6, 7, 4, 5)
#define SWAP_4(v) SHUFFLE(v, 4, 5, 6, 7, 0, 1, 2, 3)

INLINE int min(int a, int b) { return a < b ? a : b; }
INLINE int max(int a, int b) { return a > b ? a : b; }
INLINE int ceil_div(int a, int b) { return (a + b - 1) / b; }

INLINE f32x8 load(const float *from) { return *(const f32x8 *)from; }
INLINE void store(float *to, f32x8 v) { *(f32x8 *)to = v; }
INLINE f32x8 splat(float x) { return (f32x8){x, x, x, x, x, x, x, x}; }
INLINE f32x8 to_float(i32x8 v) { return __builtin_convertvector(v, f32x8); }
INLINE f32x8 magnitude(f32x8 v) { return (f32x8)((i32x8)v & 0x7fffffff); }
INLINE f32x8 choose(i32x8 mask, f32x8 yes, f32x8 no) { return (f32x8)((mask & (i32x8)yes) | (~mask & (i32x8)no)); }

INLINE u16x16 splat_four_bytes(const void *from) {
    uint32_t x;
    memcpy(&x, from, sizeof x);
    return (u16x16)(u32x8){x, x, x, x, x, x, x, x};
}

#ifdef __AVX2__
#include <immintrin.h>

// The inner loops need all 16 registers. Given intrinsics, compilers reorder them until the sums spill.
INLINE f32x8 add_product(f32x8 sum, f32x8 a, f32x8 b) {
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
}

// Each 16-bit lane gains two unsigned bytes of `u` times two signed bytes of `s`. That gain must fit; the sum may wrap.
INLINE u16x16 add_byte_products(u16x16 sum, u16x16 u, u16x16 s) {
    __asm__ volatile("vpaddw %1, %0, %0" : "+x"(sum) : "x"(_mm256_maddubs_epi16((__m256i)u, (__m256i)s)));
    return sum;
}

INLINE f32x8 multiply_add(f32x8 a, f32x8 b, f32x8 c) { return _mm256_fmadd_ps(a, b, c); }
INLINE f32x8 larger(f32x8 a, f32x8 b) { return _mm256_max_ps(a, b); }
INLINE f32x8 smaller(f32x8 a, f32x8 b) { return _mm256_min_ps(a, b); }
INLINE f32x8 square_root(f32x8 v) { return _mm256_sqrt_ps(v); }
INLINE i32x8 nearest(f32x8 v) { return (i32x8)_mm256_cvtps_epi32(v); }
INLINE i32x8 load_8_bytes(const void *from) { return (i32x8)_mm256_cvtepi8_epi32(_mm_loadl_epi64(from)); }
INLINE i16x16 load_16_bytes(const void *from) { return (i16x16)_mm256_cvtepi8_epi16(_mm_loadu_si128(from)); }

// Each 32-bit lane: two halves of `a` times two halves of `b`, summed.
INLINE i32x8 dot_halves(i16x16 a, i16x16 b) { return (i32x8)_mm256_madd_epi16((__m256i)a, (__m256i)b); }

INLINE void store_32_bytes(int8_t *to, const i32x8 v[4]) {
    __m256i low = _mm256_packs_epi32((__m256i)v[0], (__m256i)v[1]);
    __m256i high = _mm256_packs_epi32((__m256i)v[2], (__m256i)v[3]);
    i32x8 interleaved = (i32x8)_mm256_packs_epi16(low, high);
    *(i32x8 *)to = SHUFFLE(interleaved, 0, 4, 1, 5, 2, 6, 3, 7);
}

#else

INLINE f32x8 add_product(f32x8 sum, f32x8 a, f32x8 b) { return a * b + sum; }

INLINE u16x16 add_byte_products(u16x16 sum, u16x16 u, u16x16 s) {
    return sum + (u & 0xff) * (u16x16)((i16x16)(s << 8) >> 8) + (u >> 8) * (u16x16)((i16x16)s >> 8);
}

INLINE f32x8 multiply_add(f32x8 a, f32x8 b, f32x8 c) { return a * b + c; }
INLINE f32x8 larger(f32x8 a, f32x8 b) {
    for (int i = 0; i < 8; i++) a[i] = a[i] > b[i] ? a[i] : b[i];
    return a;
}
INLINE f32x8 smaller(f32x8 a, f32x8 b) { return -larger(-a, -b); }
INLINE f32x8 square_root(f32x8 v) {
    for (int i = 0; i < 8; i++) v[i] = sqrtf(v[i]);
    return v;
}
// Adding 1.5 * 2^23 pushes the fraction out of the mantissa.
INLINE i32x8 nearest(f32x8 v) { return (i32x8)(v + 12582912.0f) - 0x4b400000; }
INLINE i32x8 load_8_bytes(const void *from) { return __builtin_convertvector(*(const i8x8 *)from, i32x8); }
INLINE i16x16 load_16_bytes(const void *from) { return __builtin_convertvector(*(const i8x16 *)from, i16x16); }

INLINE i32x8 dot_halves(i16x16 a, i16x16 b) {
    return ((i32x8)((u32x8)a << 16) >> 16) * ((i32x8)((u32x8)b << 16) >> 16) + ((i32x8)a >> 16) * ((i32x8)b >> 16);
}

INLINE void store_32_bytes(int8_t *to, const i32x8 v[4]) {
    for (int i = 0; i < 4; i++) *(i8x8 *)(to + 8 * i) = __builtin_convertvector(v[i], i8x8);
}

#endif

INLINE float sum_lanes(f32x8 v) {
    v += SWAP_4(v);
    v += SWAP_2(v);
    return v[0] + v[1];
}

INLINE float max_lane(f32x8 v) {
    v = larger(v, SWAP_4(v));
    v = larger(v, SWAP_2(v));
    return larger(v, SWAP_1(v))[0];
}

// e^x to about one unit in the last place. It is exactly 0 below -60, which keeps slow denormals out of later products.
INLINE f32x8 exponential(f32x8 x) {
    f32x8 bounded = larger(splat(-60.0f), smaller(splat(60.0f), x));
    i32x8 twos = nearest(bounded * 1.44269504f);
    f32x8 rest = multiply_add(to_float(twos), splat(-0.693359375f), bounded);
    rest = multiply_add(to_float(twos), splat(2.12194440e-4f), rest);
    f32x8 series = splat(1.0f / 5040);
    const float terms[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f};
    UNROLLED for (int i = 0; i < 7; i++) series = multiply_add(series, rest, splat(terms[i]));
    return choose(x < -60.0f, splat(0), series * (f32x8)((twos + 127) << 23));
}
