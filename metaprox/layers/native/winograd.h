// 3x3 convolution at a quarter of the multiplications, by Winograd's F(4x4, 3x3).
//
// A 4x4 tile of outputs is Aᵀ[(G kernel Gᵀ) ⊙ (Bᵀ inputs B)]A for its 6x6 inputs. Summed over
// channels, each of the 36 places is a matrix product. The transforms evaluate and interpolate
// polynomials at 0, ±P, ±Q and ∞. With Q = 1 / P = 1.6 they round far less than with 1 and 2.
// `chunk` tiles and `block` filters are taken at a time, so that they stay in the cache.

static const float P = 0.625f, Q = 1.6f;
#define V(i) v[(i) * step]

// Bᵀ, in place.
INLINE void spread(Vector *v, Int step, Int size) {
  Vector even_p = V(4) - Q * Q * V(2), odd_p = V(3) - Q * Q * V(1);
  Vector even_q = V(4) - P * P * V(2), odd_q = V(3) - P * P * V(1);
  V(0) = V(0) + V(4) - (P * P + Q * Q) * V(2), V(5) = V(1) + V(5) - (P * P + Q * Q) * V(3);
  V(1) = even_p + P * odd_p, V(2) = even_p - P * odd_p;
  V(3) = even_q + Q * odd_q, V(4) = even_q - Q * odd_q;
}

// From `size` coefficients to the six values: A for 4, and G but for its scale for 3.
INLINE void evaluate(Vector *v, Int step, Int size) {
  Vector even_p = V(0) + P * P * V(2), odd_p = size > 3 ? V(1) + P * P * V(3) : V(1);
  Vector even_q = V(0) + Q * Q * V(2), odd_q = size > 3 ? V(1) + Q * Q * V(3) : V(1);
  V(5) = V(size - 1);
  V(1) = even_p + P * odd_p, V(2) = even_p - P * odd_p;
  V(3) = even_q + Q * odd_q, V(4) = even_q - Q * odd_q;
}

// The transpose of `evaluate`.
INLINE void collect(Vector *v, Int step, Int size) {
  Vector even_p = V(1) + V(2), odd_p = V(1) - V(2), even_q = V(3) + V(4), odd_q = V(3) - V(4);
  V(0) += even_p + even_q, V(1) = P * odd_p + Q * odd_q, V(2) = P * P * even_p + Q * Q * even_q;
  V(3) = P * P * P * odd_p + Q * Q * Q * odd_q;
  V(size - 1) += V(5);
}

INLINE float scale_of(Int place) {
  const float p = 0.5f / (P * P * (P * P - Q * Q)), q = 0.5f / (Q * Q * (Q * Q - P * P));
  const float scales[] = {1, p, p, q, q, 1};
  return scales[place / 6] * scales[place % 6];
}

// A square of `size` pixels or taps at (y, x) of an h x w grid, outside which there are zeros.
typedef struct { float *grid; Int y, x, h, w, row, column; } Square;
// 36 matrices, `apart` floats from each other.
typedef struct { Matrix first; Int apart; } Places;

INLINE Matrix place(Places places, Int index) {
  return rows_at(places.first.at + index * places.apart, places.first.row);
}

static Places take_places(Work *s, Int rows, Int columns) {
  Int row = columns % 128 ? columns : columns + 16, apart = (ceiling(rows * row, 16) | 1) * 16;
  return (Places){rows_at(take(s, 36 * apart), row), apart};
}

INLINE bool has(Square q, Int i, Int j) {
  return (uint64_t)(q.y + i) < q.h && (uint64_t)(q.x + j) < q.w;
}

// Transforms `count` channels of a square into a row of `to`. Only edge tiles need be `checked`.
INLINE void expand(Square q, Int size, bool checked, Int count, Places to, Int row) {
  FOR_STEPS(k, count, LANES) {
    Vector v[36];
    float *corner = q.grid + q.y * q.row + q.x * q.column + k, *target = from(to.first, row, k).at;
    UNROLLED(j, size) {
      UNROLLED(i, size) {
        v[6 * i + j] = !checked || has(q, i, j) ? AT(corner + i * q.row + j * q.column) : ZERO;
      }
      (size == 6 ? spread : evaluate)(v + j, 6, size);
    }
    UNROLLED(i, 6) {
      (size == 6 ? spread : evaluate)(v + 6 * i, 1, size);
      UNROLLED(j, 6) {
        AT(target) = size == 3 ? v[6 * i + j] * scale_of(6 * i + j) : v[6 * i + j];
        target += to.apart;
      }
    }
  }
}

// The transpose of `expand`, for a square of 4 outputs or 3 taps.
INLINE void contract(Square q, Int size, bool checked, Int count, Places of, Int row) {
  FOR_STEPS(k, count, LANES) {
    Vector v[36];
    float *corner = q.grid + q.y * q.row + q.x * q.column + k, *source = from(of.first, row, k).at;
    UNROLLED(i, 6) {
      UNROLLED(j, 6) {
        v[6 * i + j] = size == 3 ? AT(source) * scale_of(6 * i + j) : AT(source);
        source += of.apart;
      }
      collect(v + 6 * i, 1, size);
    }
    UNROLLED(j, size) {
      collect(v + j, 6, size);
      UNROLLED(i, size) {
        if (!checked || has(q, i, j)) AT(corner + i * q.row + j * q.column) = v[6 * i + j];
      }
    }
  }
}

// Expands or contracts `count` tiles from `start`, in `width` of the images' `channels`.
INLINE void visit_tiles(Work s, float *images, Int channels, Int width, Int start, Int count,
                        Places places, Int size, typeof(expand) visit) {
  Int across = ceiling(s.w, 4), each = across * ceiling(s.h, 4), halo = (size - 4) / 2;
  Int n = s.first + start / each, y = start % each / across * 4, x = start % across * 4;
  FOR(tile, count) {
    Square q = {images + n * s.h * s.w * channels, y - halo, x - halo, s.h, s.w, s.w * channels,
                channels};
    if (has(q, 0, 0) && has(q, size - 1, size - 1)) visit(q, size, false, width, places, tile);
    else visit(q, size, true, width, places, tile);
    if ((x += 4) >= s.w) x = 0, y += 4;
    if (y >= s.h) y = 0, n++;
  }
}

// Warms the `share`-th 36th of the pixels of a chunk of tiles, about a row of tiles after `start`.
INLINE void warm_tiles(Work s, float *images, Int channels, Int start, Int share) {
  Int each = ceiling(s.w, 4) * ceiling(s.h, 4), image = s.h * s.w * channels;
  Int floats = s.chunk * image / each / 36;
  warm(images + s.first * image + start * image / each + 5 * s.w * channels + share * floats, floats);
}

INLINE Int first_filter(Work s) { return s.block < s.f ? s.part * s.block : 0; }

INLINE Square taps_at(Work s, float *first) {
  return (Square){first, .row = 3 * s.c * s.f, .column = s.c * s.f};
}

// Expands `width` filters from `f`. A `reversed` kernel is [3, 3, f, c] and is turned about, which
// gives the gradient of the inputs. That is done here, a few channels at a time, in `turned`.
static void expand_kernel(Work s, Int f, Int width, Places kernel, float *turned) {
  typedef float Block __attribute__((matrix_type(LANES, LANES)));
  FOR_STEPS(c, s.c, LANES) {
    if (s.reversed) FOR(tap, 9) FOR_STEPS(j, width, LANES) {
      float *source = s.arrays[1] + ((8 - tap) * s.f + f + j) * s.c + c;
      FOR(i, LANES) warm(source + i * s.c + 16, 1);
      Block block = __builtin_matrix_column_major_load(source, LANES, LANES, s.c);
      __builtin_matrix_column_major_store(
          __builtin_matrix_transpose(block), turned + tap * LANES * width + j, width);
    }
    FOR(i, LANES) {
      Square taps = {turned + i * width, .row = 3 * LANES * width, .column = LANES * width};
      taps = s.reversed ? taps : taps_at(s, s.arrays[1] + (c + i) * s.f + f);
      if (!s.reversed) FOR(tap, 9) warm(taps.grid + tap * taps.column + 4 * s.f, width);
      expand(taps, 3, false, width, kernel, c + i);
    }
  }
}

// images [n, h, w, c], kernel [3, 3, c, f] -> [n, h, w, f]
KERNEL(winograd_outputs) {
  Int tiles = s.images * ceiling(s.h, 4) * ceiling(s.w, 4);
  Places inputs = take_places(&s, s.chunk, s.c), outputs = take_places(&s, s.chunk, s.block);
  Places kernel = take_places(&s, s.c, s.block);
  float *turned = take(&s, 9 * LANES * s.block);
  for (Int first = first_filter(s), f = first; f < s.f; f += s.parts * s.block) {
    Int width = least(s.block, s.f - f);
    expand_kernel(s, f, width, kernel, turned);
    if (s.paired) FOR(i, 36) pair_rows(place(kernel, i), place(kernel, i), s.c, width);
    FOR_STEPS(start, tiles, s.chunk) {
      Int count = least(s.chunk, tiles - start);
      bool is_new = f == first || tiles > s.chunk;
      if (is_new) visit_tiles(s, s.arrays[0], s.c, s.c, start, count, inputs, 6, expand);
      FOR(i, 36) {
        warm_tiles(s, s.arrays[0], s.c, start + s.chunk, i);
        if (width == s.f) warm_tiles(s, s.arrays[2], s.f, start, i);
        if (is_new && s.paired) pair_columns(place(inputs, i), count, s.c);
        multiply(place(outputs, i), place(inputs, i), place(kernel, i), count, s.c, width, false,
                 s.paired);
      }
      visit_tiles(s, s.arrays[2] + f, s.f, width, start, count, outputs, 4, contract);
    }
  }
}

// images [n, h, w, c], cotangent [n, h, w, f] -> [3, 3, c, f], for each part of the images
KERNEL(winograd_kernel) {
  Int tiles = s.images * ceiling(s.h, 4) * ceiling(s.w, 4);
  Places inputs = take_places(&s, s.chunk, s.c), outputs = take_places(&s, s.chunk, s.block);
  Places kernel = take_places(&s, s.c, s.block);
  for (Int first = first_filter(s), f = first; f < s.f; f += s.parts * s.block) {
    Int width = least(s.block, s.f - f);
    FOR_STEPS(start, tiles, s.chunk) {
      Int count = least(s.chunk, tiles - start);
      bool is_new = f == first || tiles > s.chunk;
      if (is_new) visit_tiles(s, s.arrays[0], s.c, s.c, start, count, inputs, 6, expand);
      visit_tiles(s, s.arrays[1] + f, s.f, width, start, count, outputs, 4, expand);
      FOR(i, 36) {
        warm_tiles(s, s.arrays[0], s.c, start + s.chunk, i);
        if (width == s.f) warm_tiles(s, s.arrays[1], s.f, start + s.chunk, i);
        if (is_new && s.paired) pair_rows(place(inputs, i), place(inputs, i), count, s.c);
        if (s.paired) pair_rows(place(outputs, i), place(outputs, i), count, width);
        multiply(place(kernel, i), transposed(place(inputs, i)), place(outputs, i), s.c, count,
                 width, start, s.paired);
      }
    }
    float *gradient = s.arrays[2] + (s.block < s.f ? f : s.part * 9 * s.c * s.f);
    FOR(c, s.c) contract(taps_at(s, gradient + c * s.f), 3, false, width, kernel, c);
  }
}
