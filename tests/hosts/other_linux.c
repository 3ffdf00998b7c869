/* Preloaded into a manager, this makes it read /proc/version from the file VERSION. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

int open64(const char *path, int flags, int mode) {
    int (*real)(const char *, int, ...) = dlsym(RTLD_NEXT, "open64");
    return real(strcmp(path, "/proc/version") ? path : VERSION, flags, mode);
}
