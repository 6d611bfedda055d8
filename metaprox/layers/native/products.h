// Matrix products of blocks that fit in a core's cache.

#include <stdbool.h>
#include <stdint.h>

#if defined(__AVX512F__)
enum { LANES = 16, WIDEST = 4 };  // Floats in a vector, and vectors in a row of a tile.
#elif defined(__AVX2__)
enum { LANES = 8, WIDEST = 2 };
#else
enum { LANES = 4, WIDEST = 4 };
#endif
enum { TALLEST = 6, DEEPEST = 128 };

typedef int64_t Int;
typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

#define INLINE static inline __attribute__((always_inline))
#define FOR(index, count) for (Int index = 0; index < (count); index++)
#define FOR_STEPS(index, count, step) for (Int index = 0; index < (count); index += (step))
#define UNROLLED(index, count) _Pragma("unroll") FOR(index, count)
#define AT(address) (*(Vector *)(address))
#define ZERO ((Vector){})

INLINE Int least(Int a, Int b) { return a < b ? a : b; }
INLINE Int ceiling(Int count, Int size) { return (count + size - 1) / size; }

// Starts to fetch memory that will be needed once the work in hand is done.
INLINE void warm(float *at, Int floats) { FOR_STEPS(i, floats, 16) __builtin_prefetch(at + i, 0, 2); }

// Entry (i, j) is at[i * row + j * column]. Only a left factor may have a column other than 1.
typedef struct { float *at; Int row, column; } Matrix;

INLINE Matrix rows_at(float *at, Int row) { return (Matrix){at, row, 1}; }
INLINE Matrix transposed(Matrix m) { return (Matrix){m.at, m.column, m.row}; }
INLINE Matrix from(Matrix m, Int i, Int j) { m.at += i * m.row + j * m.column; return m; }

// In bfloat16, a float's place holds two neighbours along the axis that a product sums over.
#if defined(__AVX512BF16__)
#include <immintrin.h>

typedef int16_t Halves __attribute__((vector_size(64)));

INLINE Vector add_pairs(Vector sum, const float *pair, Vector pairs) {
  return _mm512_dpbf16_ps(sum, (__m512bh)_mm512_set1_ps(*pair), (__m512bh)pairs);
}

INLINE Vector rounded(Vector first, Vector second) {
  return (Vector)_mm512_cvtne2ps_pbh(second, first);
}

INLINE Vector interleaved(Vector first, Vector second) {
  Halves both = (Halves)rounded(first, second);
  return (Vector)__builtin_shufflevector(
      both, both, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23,
      8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
}
#else  // Python asks no other processor for bfloat16.
#define add_pairs(sum, ...) (sum)
#define rounded(first, ...) (first)
#define interleaved(first, ...) (first)
#endif

// Rounds `source` to bfloat16, with rows 2k and 2k + 1 in row k of `target`, which may be itself.
static void pair_rows(Matrix target, Matrix source, Int rows, Int columns) {
  FOR_STEPS(i, rows, 2) FOR_STEPS(j, columns, LANES) {
    Vector second = i + 1 < rows ? AT(from(source, i + 1, j).at) : ZERO;
    AT(from(target, i / 2, j).at) = interleaved(AT(from(source, i, j).at), second);
  }
}

// Likewise for columns, in place. It reads whole vectors, whose ends must be finite.
static void pair_columns(Matrix m, Int rows, Int columns) {
  FOR(i, rows) FOR_STEPS(j, columns, 2 * LANES) {
    Vector second = j + LANES < columns ? AT(from(m, i, j + LANES).at) : ZERO;
    AT(from(m, i, j / 2).at) = rounded(AT(from(m, i, j).at), second);
  }
}

// The sums of a tile stay in registers. Its size and `paired` are constants once inlined.
INLINE void multiply_tile(Matrix c, Matrix a, Matrix b, Int depth, bool add, Int rows, Int vectors,
                          bool paired) {
  Vector sums[TALLEST][WIDEST];
  UNROLLED(i, rows) UNROLLED(j, vectors) sums[i][j] = add ? AT(c.at + i * c.row + j * LANES) : ZERO;
  FOR(k, depth) {
    UNROLLED(i, rows) UNROLLED(j, vectors) {
      Vector right = AT(b.at + j * LANES);
      float *left = a.at + i * a.row;
      sums[i][j] = paired ? add_pairs(sums[i][j], left, right) : sums[i][j] + *left * right;
    }
    a.at += a.column, b.at += b.row;
  }
  UNROLLED(i, rows) UNROLLED(j, vectors) AT(c.at + i * c.row + j * LANES) = sums[i][j];
}

INLINE void multiply_strip(Matrix c, Matrix a, Matrix b, Int depth, bool add, Int rows, Int vectors,
                           bool paired) {
  Int i = 0;
#define TILES(height) for (; i + height <= rows; i += height) \
    multiply_tile(from(c, i, 0), from(a, i, 0), b, depth, add, height, vectors, paired)
  TILES(TALLEST); TILES(4); TILES(3); TILES(2); TILES(1);
}

// c = a b, or c += a b. `columns` is a multiple of LANES.
static void multiply(Matrix c, Matrix a, Matrix b, Int rows, Int depth, Int columns, bool add,
                     bool paired) {
  depth = paired ? ceiling(depth, 2) : depth;
  Int vectors, steps = ceiling(depth, ceiling(depth, DEEPEST));
  for (Int j = 0; j < columns; j += vectors * LANES) {
    Int left = (columns - j) / LANES;
    vectors = ceiling(left, ceiling(left, WIDEST));  // Even shares, since a lone vector is slow.
    FOR_STEPS(k, depth, steps) {
#define STRIP(width, pairs) if (width <= WIDEST && vectors == width && paired == pairs) \
    multiply_strip(from(c, 0, j), from(a, 0, k), from(b, k, j), least(steps, depth - k), add || k, \
                   rows, width, pairs)
      STRIP(1, false); STRIP(2, false); STRIP(3, false); STRIP(4, false);
      STRIP(1, true); STRIP(2, true); STRIP(3, true); STRIP(4, true);
    }
  }
}
