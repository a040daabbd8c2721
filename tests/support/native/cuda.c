/* libcuda.so.1, as far as its documented calls go. That takes the real CUDA runtime to its own
   errors for an old driver, for no device and for a failed cuInit, but never to an open device. */

#include "cards.h"
#include <dlfcn.h>

enum { SUCCESS = 0, NO_DEVICE = 100, NOT_SUPPORTED = 801 };
enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 };

static struct card *visible[MOST_CARDS];

int cuDriverGetVersion(int *version) {
    *version = atoi(setting("STANDIN_CUDA"));
    return SUCCESS;
}

int cuInit(unsigned flags) {
    int fault = play_fault("STANDIN_CUDA_FAULT");
    if (fault)
        return fault;
    return visible_cards(visible) ? SUCCESS : NO_DEVICE;
}

int cuDeviceGetCount(int *count) {
    *count = visible_cards(visible);
    return SUCCESS;
}

int cuDeviceGet(int *device, int number) {
    *device = number;
    return SUCCESS;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    visible_cards(visible);
    switch (attribute) {
    case CAPABILITY_MAJOR: *value = visible[device]->major; break;
    case CAPABILITY_MINOR: *value = visible[device]->minor; break;
    default: *value = 1;
    }
    return SUCCESS;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
    *flags = 0;
    *is_active = 1;
    return SUCCESS;
}

int cuCtxGetCurrent(void **context) {
    *context = cards;
    return SUCCESS;
}

static int not_supported(void) { return NOT_SUPPORTED; }

int cuGetProcAddress_v2(const char *name, void **function, int version, size_t flags, int *status) {
    if (strcmp(name, "cuGetProcAddress") == 0 && version >= 12000)
        name = "cuGetProcAddress_v2";
    void *found = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name);
    *function = found ? found : not_supported;
    if (status)
        *status = SUCCESS;
    return SUCCESS;
}

int cuGetProcAddress(const char *name, void **function, int version, size_t flags) {
    return cuGetProcAddress_v2(name, function, version, flags, NULL);
}
