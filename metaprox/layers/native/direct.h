// Any convolution, as products with the patches of `chunk` output pixels at a time.

// Where the patches lie in a copy of the images with SAME padding around them.
typedef struct { Int h, w, top, left, rows, columns, pixels, run, depth; float *at; } Padded;

static Padded padded_zeros(Work *s) {
  Padded p = {.rows = ceiling(s->h, s->stride), .columns = ceiling(s->w, s->stride)};
  p.h = (p.rows - 1) * s->stride + s->kh, p.w = (p.columns - 1) * s->stride + s->kw;
  p.h = p.h < s->h ? s->h : p.h, p.w = p.w < s->w ? s->w : p.w;
  p.top = (p.h - s->h) / 2, p.left = (p.w - s->w) / 2;
  p.pixels = p.rows * p.columns, p.run = s->kw * s->c, p.depth = s->kh * p.run;
  Int size = s->images * p.h * p.w * s->c + LANES;
  p.at = take(s, size);
  __builtin_memset(p.at, 0, 4 * size);
  return p;
}

static void copy_images(Work s, Padded p, float *images, bool into_padded) {
  FOR(n, s.images) FOR(y, s.h) {
    float *plain = images + ((s.first + n) * s.h + y) * s.w * s.c;
    float *inside = p.at + ((n * p.h + p.top + y) * p.w + p.left) * s.c;
    __builtin_memcpy(into_padded ? inside : plain, into_padded ? plain : inside, 4 * s.w * s.c);
  }
}

// Copies the patches of `count` pixels from `start` out of the images, or adds them back.
// Meanwhile it warms their rows in `outputs`.
INLINE void visit_patches(Work s, Padded p, Matrix patches, Int start, Int count, bool gather,
                          Matrix outputs) {
  Int n = start / p.pixels, y = start % p.pixels / p.columns, x = start % p.columns;
  FOR(i, count) {
    float *pixel = p.at + ((n * p.h + y * s.stride) * p.w + x * s.stride) * s.c;
    float *patch = from(patches, i, 0).at;
    warm(from(outputs, i, 0).at, s.f);
    FOR(ky, s.kh) {
      // A vector may run past the end of a run, where the next one overwrites it.
      if (gather) FOR_STEPS(j, p.run, LANES) AT(patch + j) = AT(pixel + j);
      else FOR(j, p.run) pixel[j] += patch[j];
      patch += p.run, pixel += p.w * s.c;
    }
    if (gather && s.paired) AT(patch) = ZERO;
    if (++x == p.columns) x = 0, y++;
    if (y == p.rows) y = 0, n++;
  }
}

static Matrix take_rows(Work *s, Int rows, Int columns) {
  Int row = (ceiling(columns, 16) + 1 | 1) * 16;  // An odd number of cache lines shares no sets.
  return rows_at(take(s, rows * row), row);
}

static Matrix right_factor(Work *s, Matrix m, Int rows, Int columns) {
  if (!s->paired) return m;
  Matrix pairs = take_rows(s, rows, columns);
  pair_rows(pairs, m, rows, columns);
  return pairs;
}

// images [n, h, w, c], kernel [kh, kw, c, f] -> [n, rows, columns, f]
KERNEL(direct_outputs) {
  Padded p = padded_zeros(&s);
  copy_images(s, p, s.arrays[0], true);
  Matrix patches = take_rows(&s, s.chunk, p.depth);
  Matrix kernel = right_factor(&s, rows_at(s.arrays[1], s.f), p.depth, s.f);
  Matrix outputs = from(rows_at(s.arrays[2], s.f), s.first * p.pixels, 0);
  FOR_STEPS(start, s.images * p.pixels, s.chunk) {
    Int count = least(s.chunk, s.images * p.pixels - start);
    visit_patches(s, p, patches, start, count, true, from(outputs, start, 0));
    if (s.paired) pair_columns(patches, count, p.depth);
    multiply(from(outputs, start, 0), patches, kernel, count, p.depth, s.f, false, s.paired);
  }
}

// kernel [f, kh × kw × c, in whole vectors], cotangent [n, rows, columns, f] -> [n, h, w, c]
KERNEL(direct_inputs) {
  Padded p = padded_zeros(&s);
  Int width = ceiling(p.depth, LANES) * LANES;
  Matrix patches = take_rows(&s, s.chunk, p.depth), copy = take_rows(&s, s.chunk, s.f);
  Matrix kernel = right_factor(&s, rows_at(s.arrays[0], width), s.f, width);
  FOR_STEPS(start, s.images * p.pixels, s.chunk) {
    Int count = least(s.chunk, s.images * p.pixels - start);
    Matrix cotangent = from(rows_at(s.arrays[1], s.f), s.first * p.pixels + start, 0);
    if (s.paired) {
      FOR(i, count) __builtin_memcpy(from(copy, i, 0).at, from(cotangent, i, 0).at, 4 * s.f);
      pair_columns(cotangent = copy, count, s.f);
    }
    multiply(patches, cotangent, kernel, count, s.f, width, false, s.paired);
    visit_patches(s, p, patches, start, count, false, patches);
  }
  copy_images(s, p, s.arrays[2], false);
}

// images [n, h, w, c], cotangent [n, rows, columns, f] -> each part's [kh, kw, c, f]
KERNEL(direct_kernel) {
  Padded p = padded_zeros(&s);
  copy_images(s, p, s.arrays[0], true);
  Matrix patches = take_rows(&s, s.chunk, p.depth);
  Matrix gradient = from(rows_at(s.arrays[2], s.f), s.part * p.depth, 0);
  FOR_STEPS(start, s.images * p.pixels, s.chunk) {
    Int count = least(s.chunk, s.images * p.pixels - start);
    Work rest = s;
    Matrix cotangent = from(rows_at(s.arrays[1], s.f), s.first * p.pixels + start, 0);
    visit_patches(s, p, patches, start, count, true, cotangent);
    if (s.paired) pair_rows(patches, patches, count, p.depth);
    cotangent = right_factor(&rest, cotangent, count, s.f);
    multiply(gradient, transposed(patches), cotangent, p.depth, count, s.f, start, s.paired);
  }
}
