#include <signal.h>
#include <unistd.h>

int main(int argc, char **argv) {
  /* kubeadm's health check runs `/pause -v` and wants exit 0. */
  if (argc > 1) return 0;
  signal(SIGTERM, _exit);
  signal(SIGCHLD, SIG_IGN);
  for (;;) pause();
}
