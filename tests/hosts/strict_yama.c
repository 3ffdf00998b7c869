/* Preloaded into a manager, this makes it read Yama's ptrace_scope from the file SCOPE. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

int open64(const char *path, int flags, int mode) {
    int (*real)(const char *, int, ...) = dlsym(RTLD_NEXT, "open64");
    return real(strcmp(path, "/proc/sys/kernel/yama/ptrace_scope") ? path : SCOPE, flags, mode);
}
