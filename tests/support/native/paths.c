/* Preloaded, so that the system's files about GPUs and containers come from STANDIN_ROOT. Unlike a
   mount, it needs no privilege. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const PLAYED[] = {
    "/sys/bus/pci/devices", "/sys/module/nvidia", "/sys/class/kfd", "/proc/driver/nvidia",
    "/dev/nvidia",          "/dev/kfd",           "/dev/dri",       "/.dockerenv",
    "/run/.containerenv",
};

static const char *redirect(const char *path, char *buffer) {
    const char *root = getenv("STANDIN_ROOT");
    for (size_t n = 0; root && path && n < sizeof PLAYED / sizeof *PLAYED; n++) {
        if (strncmp(path, PLAYED[n], strlen(PLAYED[n])) == 0) {
            snprintf(buffer, PATH_MAX, "%s%s", root, path);
            return buffer;
        }
    }
    return path;
}

/* Every argument and result of these functions fits a register, so one signature does for all. */
#define PATH_FIRST(name)                                                                           \
    long name(const char *path, long second, long third) {                                         \
        char buffer[PATH_MAX];                                                                     \
        long (*real)(const char *, long, long) = dlsym(RTLD_NEXT, #name);                          \
        return real(redirect(path, buffer), second, third);                                        \
    }
#define PATH_SECOND(name)                                                                          \
    long name(long first, const char *path, long third) {                                          \
        char buffer[PATH_MAX];                                                                     \
        long (*real)(long, const char *, long) = dlsym(RTLD_NEXT, #name);                          \
        return real(first, redirect(path, buffer), third);                                         \
    }

PATH_FIRST(access)
PATH_FIRST(open64)
PATH_FIRST(opendir)
PATH_FIRST(readlink)
PATH_FIRST(stat64)
PATH_FIRST(lstat64)
/* A Python that was built against glibc before 2.33 calls these. */
PATH_SECOND(__xstat64)
PATH_SECOND(__lxstat64)
