/* Preloaded over CUDA 13's runtime, to play an open device. The real runtime opens one only through
   the driver's undocumented tables. Memory is the host's, and no kernel ever runs. */

#define _GNU_SOURCE
#include "cards.h"
#include <fcntl.h>
#include <sys/mman.h>

enum { SUCCESS = 0, OUT_OF_MEMORY = 2, INVALID_DEVICE = 101, NO_KERNEL_IMAGE = 209 };
enum { CUBLAS_ARCH_MISMATCH = 8 };
static const size_t CARD_MEMORY = (size_t)8 << 30;

/* The start of cudaDeviceProp. */
struct properties {
    char name[256], uuid[16], luid[8];
    unsigned node_mask;
    size_t memory, shared_memory;
    int registers, warp_size;
    size_t pitch;
    int block_threads, block_shape[3], grid_shape[3];
    size_t constant_memory;
    int major, minor;
    size_t alignments[2];
    int processors, is_integrated, other_limits[36];
    size_t surface_alignment;
    int other_features[11], processor_threads;
};

int cuGetProcAddress_v2(const char *name, void **function, int version, size_t flags, int *status);

static struct card *visible[MOST_CARDS];
static __thread int current, last_error;

static int fail(int error) { return last_error = error; }

int cudaPeekAtLastError(void) { return last_error; }

int cudaGetLastError(void) {
    int error = last_error;
    last_error = SUCCESS;
    return error;
}

int cudaGetDeviceCount(int *count) {
    enum { NO_DEVICE = 100 };
    *count = visible_cards(visible);
    return *count ? SUCCESS : fail(NO_DEVICE);
}

int cudaGetDevice(int *device) {
    *device = current;
    return SUCCESS;
}

int cudaSetDevice(int device) {
    if (device >= visible_cards(visible))
        return fail(INVALID_DEVICE);
    current = device;
    return SUCCESS;
}

int cudaGetDeviceProperties(struct properties *properties, int device) {
    if (device >= visible_cards(visible))
        return fail(INVALID_DEVICE);
    *properties = (struct properties){
        .memory = CARD_MEMORY,
        .major = visible[device]->major,
        .minor = visible[device]->minor,
        .warp_size = 32,
        .block_threads = 1024,
        .block_shape = {1024, 1024, 64},
        .grid_shape = {65535, 65535, 65535},
        .processors = 32,
        .processor_threads = 2048,
    };
    strcpy(properties->name, visible[device]->name);
    return SUCCESS;
}

/* Processes share a card's memory: each allocation locks a range of one file, until its process
   ends. Returns that file, and where the locked ranges end. */
static int open_memory(size_t *used) {
    char path[4096];
    visible_cards(visible);
    snprintf(path, sizeof path, "%s/memory-%d", setting("STANDIN_ROOT"),
             (int)(visible[current] - cards));
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    for (*used = 0;;) {
        struct flock other = {.l_type = F_WRLCK, .l_start = *used};
        if (fcntl(file, F_OFD_GETLK, &other) || other.l_type == F_UNLCK)
            return file;
        *used = other.l_start + other.l_len;
    }
}

int cudaMalloc(void **address, size_t size) {
    size_t used;
    int file = open_memory(&used), error = visible[current]->cuda_error;
    if (error || size > CARD_MEMORY - used) {
        close(file);
        return fail(error ? error : OUT_OF_MEMORY);
    }
    fcntl(file, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK, .l_start = used, .l_len = size});
    int untouched_is_free = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    *address = mmap(NULL, size, PROT_READ | PROT_WRITE, untouched_is_free, -1, 0);
    return *address == MAP_FAILED ? fail(OUT_OF_MEMORY) : SUCCESS;
}

int cudaMemGetInfo(size_t *available, size_t *total) {
    size_t used;
    close(open_memory(&used));
    *available = visible[current]->cuda_error == OUT_OF_MEMORY ? 0 : CARD_MEMORY - used;
    *total = CARD_MEMORY;
    return SUCCESS;
}

int cudaMemcpyAsync(void *target, const void *source, size_t size) {
    memmove(target, source, size);
    return SUCCESS;
}

int cudaFree(void) { return SUCCESS; }
int cudaDeviceSynchronize(void) { return SUCCESS; }
int cudaStreamSynchronize(void) { return SUCCESS; }
int cudaThreadExchangeStreamCaptureMode(void) { return SUCCESS; }

int cudaStreamIsCapturing(void *stream, int *is_capturing) {
    *is_capturing = 0;
    return SUCCESS;
}

int cudaStreamGetCaptureInfo(void *stream, int *is_capturing) {
    return cudaStreamIsCapturing(stream, is_capturing);
}

int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = *greatest = 0;
    return SUCCESS;
}

int cudaGetDriverEntryPointByVersion(const char *name, void **function, int version, size_t flags,
                                     int *status) {
    return cuGetProcAddress_v2(name, function, version, flags, status);
}

/* Work gets this far only on a card that torch has no code for; see computing.py. */

int __cudaGetKernel(void **kernel) {
    *kernel = cards;
    return SUCCESS;
}

int __cudaLaunchKernel(void) { return fail(NO_KERNEL_IMAGE); }
int cudaLaunchKernel(void) { return fail(NO_KERNEL_IMAGE); }
int cublasCreate_v2(void) { return CUBLAS_ARCH_MISMATCH; }
