// How XLA calls a kernel. These are the fields that we use of its stable C interface,
// xla/ffi/api/c_api.h, so that building needs no jaxlib.

#include <stddef.h>

typedef struct Extension { size_t size; int type; struct Extension *next; } Extension;
#define HEADER size_t size; Extension *extension
typedef struct { HEADER; int major, minor; } Version;
typedef struct { size_t size; Version version; uint32_t traits; } Metadata;
typedef struct { Extension base; Metadata *metadata; } MetadataRequest;
typedef struct { HEADER; int dtype; void *data; } Buffer;
typedef struct { HEADER; Int count; int *types; Buffer **buffers; } Buffers;
typedef struct { int dtype; size_t count; void *data; } Array;
typedef struct { HEADER; Int count; int *types; void *names; Array **values; } Attributes;
typedef struct { HEADER; void *value; } Handle;
typedef struct { HEADER; void *context; void (*task)(void *); void *data; } Task;
typedef struct {
  HEADER; Version version; void *before[3], (*destroy_error)(Handle *), *between[8];
  void *(*schedule)(Task *), *count_threads, *(*create_future)(Handle *), *(*finish)(Handle *);
} Api;
typedef struct {
  HEADER; Api *api; void *context; int stage; Buffers arguments, results; Attributes attributes;
  void *future;
} Call;

// A kernel works on one part of the images or, with a `block` below `f`, of the filters.
// Parts run on XLA's threads, and share nothing.
enum { MOST_ARRAYS = 8 };
typedef struct {
  Int parts, scratch, images, h, w, c, kh, kw, f, stride, chunk, block, reversed, paired;
} Sizes;
typedef struct { Sizes; Int part, first; float *arrays[MOST_ARRAYS], *memory, *end; } Work;
typedef struct {
  Work whole; void (*kernel)(Work); Api *api; Handle future; _Atomic Int started, finished;
} Job;
enum { JOB_FLOATS = 128 };  // The job outlives the call, so it lies at the start of the scratch.
_Static_assert(sizeof(Job) <= 4 * JOB_FLOATS, "The job must fit before the kernels' scratch.");

static void run_part(void *shared) {
  Job *job = shared;
  Work work = job->whole;
  work.part = job->started++;
  if (work.block >= work.f) {
    work.first = work.images * work.part / work.parts;
    work.images = work.images * (work.part + 1) / work.parts - work.first;
  }
  work.memory += JOB_FLOATS + work.part * work.scratch;
  work.end = work.memory + work.scratch;
  job->kernel(work);
  if (++job->finished == work.parts && work.parts > 1) {
    Handle future = job->future;
    job->api->finish(&future);
  }
}

// The arrays are the arguments and then the results, of which the last is scratch.
static void *handle(Call *call, void (*kernel)(Work)) {
  if (call->extension && call->extension->type == 1) {
    *((MetadataRequest *)call->extension)->metadata =
        (Metadata){sizeof(Metadata), {sizeof(Version), .minor = 1}};
    return NULL;
  }
  Job *job = call->results.buffers[call->results.count - 1]->data;
  *job = (Job){.kernel = kernel, .api = call->api, .future = {sizeof(Handle)}};
  *(Sizes *)&job->whole = *(Sizes *)call->attributes.values[0]->data;
  job->whole.memory = (float *)job;
  float **array = job->whole.arrays;
  FOR(i, call->arguments.count) *array++ = call->arguments.buffers[i]->data;
  FOR(i, call->results.count - 1) *array++ = call->results.buffers[i]->data;
  Int parts = job->whole.parts;
  if (parts > 1) {
    call->api->create_future(&job->future);
    call->future = job->future.value;
  }
  FOR(i, parts - 1) {
    void *error = call->api->schedule(&(Task){sizeof(Task), NULL, call->context, run_part, job});
    if (error) {  // XLA was told to use no threads.
      call->api->destroy_error(&(Handle){sizeof(Handle), .value = error});
      run_part(job);
    }
  }
  run_part(job);
  return NULL;
}

#define KERNEL(name) \
  static void name##_part(Work); \
  __attribute__((visibility("default"))) void *name(Call *call) { return handle(call, name##_part); } \
  static void name##_part(Work s)

// Takes so many floats of the scratch. Python sizes it by the same sums.
INLINE float *take(Work *work, Int floats) {
  float *start = work->memory;
  work->memory += ceiling(floats, 16) * 16;
  if (work->memory > work->end) __builtin_trap();
  return start;
}
