/* conda-forge's CoreDNS is 1.8, and the cache plugin's `disable` in kubeadm's Corefile came later.
   A Corefile with that option is passed on without it, and is then not reloaded when it changes. */
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int argc, char **argv) {
  static char line[1 << 16], path[64];
  FILE *corefile = argc > 2 && !strcmp(argv[1], "-conf") ? fopen(argv[2], "re") : NULL;
  int copy = memfd_create("Corefile", 0);
  while (corefile && fgets(line, sizeof line, corefile)) {
    if (!strncmp(line + strspn(line, " \t"), "disable ", 8)) {
      strcpy(line, "\n");
      sprintf(argv[2] = path, "/proc/self/fd/%d", copy);
    }
    dprintf(copy, "%s", line);
  }
  execv("/usr/local/libexec/coredns", argv);
  return 127;
}
