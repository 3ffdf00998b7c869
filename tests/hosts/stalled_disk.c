// Preloaded, it holds up every write to a spill file while the file that $STALL names exists.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t write(int fd, const void *bytes, size_t count) {
    char link[32], path[4096] = {0};
    const char *gate = getenv("STALL");
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (gate && readlink(link, path, sizeof path - 1) > 0 && strstr(path, ".spill"))
        while (access(gate, F_OK) == 0) usleep(1000);
    return syscall(SYS_write, fd, bytes, count);
}
