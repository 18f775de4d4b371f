/* The least that the kernel charges for sbgen's mechanisms. This confines nothing.
 *
 * Usage: floor writes|opens|paths COMMAND...
 *
 * Runs COMMAND under a Landlock ruleset that allows everything. With `writes`, each call that makes,
 * renames or removes a file, or opens one for writing, waits for a thread that lets it proceed
 * unread. With `opens`, each `open` does too. `paths` is `writes`, and the thread also reads the
 * call's path and the directory that it starts from, as a check of the whole path must. */

#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <semaphore.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

/* Linux 6.6 has these, and Debian 12's headers do not. */
#define NOTIF_SET_FLAGS SECCOMP_IOW(4, __u64)
#define SYNC_WAKE_UP 1UL

#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define NOTIFY_ON(call) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), RETURN(SECCOMP_RET_USER_NOTIF)

static int listener, reads_paths;
static sem_t has_listener;

static long checked(long result, const char *action) {
    if (result < 0) err(125, "%s", action);
    return result;
}

static void read_path(const struct seccomp_notif *call) {
    static __u32 caller;
    static int proc = -1;
    char path[256], name[32] = "cwd";
    if (call->pid != caller) {
        caller = call->pid;
        close(proc);
        snprintf(path, sizeof path, "/proc/%u", caller);
        proc = checked(open(path, O_PATH), path);
    }
    int number = call->data.nr;
    int has_directory = number == SYS_openat || number == SYS_unlinkat || number == SYS_mkdirat || number == SYS_renameat2;
    struct iovec here = {path, sizeof path}, there = {(void *)call->data.args[has_directory], sizeof path};
    checked(process_vm_readv(caller, &here, 1, &there, 1, 0), "process_vm_readv");
    int directory = has_directory ? (int)call->data.args[0] : AT_FDCWD;
    if (directory != AT_FDCWD) snprintf(name, sizeof name, "fd/%d", directory);
    if (path[0] != '/') checked(readlinkat(proc, name, path, sizeof path), name);
}

static void *answer(void *unused) {
    sem_wait(&has_listener);
    for (;;) {
        struct seccomp_notif call = {0};
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0) continue;
        if (reads_paths) read_path(&call);
        struct seccomp_notif_resp reply = {.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
    }
    return unused;
}

static void apply_landlock(void) {
    const __u64 rights = (LANDLOCK_ACCESS_FS_REFER << 1) - 1;
    struct landlock_ruleset_attr handled = {.handled_access_fs = rights};
    int ruleset = checked(syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0), "Landlock");
    /* A check walks up to the nearest rule, which in a sandbox is the workspace's. */
    for (const char **path = (const char *[]){".", "/", NULL}; *path; path++) {
        struct landlock_path_beneath_attr rule = {rights, checked(open(*path, O_PATH | O_CLOEXEC), *path)};
        checked(syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0), *path);
    }
    checked(syscall(SYS_landlock_restrict_self, ruleset, 0), "Landlock");
}

static void watch(int all_opens) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
#ifdef SYS_unlink
        NOTIFY_ON(SYS_unlink), NOTIFY_ON(SYS_mkdir), NOTIFY_ON(SYS_rmdir), NOTIFY_ON(SYS_rename),
#endif
        NOTIFY_ON(SYS_unlinkat), NOTIFY_ON(SYS_mkdirat), NOTIFY_ON(SYS_renameat2),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 1, 0),
        RETURN(SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, O_ACCMODE | O_CREAT | O_TRUNC, 0, 1),
        RETURN(SECCOMP_RET_USER_NOTIF),
        RETURN(all_opens ? SECCOMP_RET_USER_NOTIF : SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    /* Started first, so that the filter does not apply to it. */
    pthread_t thread;
    sem_init(&has_listener, 0, 0);
    if (pthread_create(&thread, NULL, answer, NULL) != 0) errx(125, "cannot start a thread");
    listener = checked(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program), "seccomp");
    ioctl(listener, NOTIF_SET_FLAGS, SYNC_WAKE_UP);
    sem_post(&has_listener);
}

int main(int count, char **words) {
    if (count < 3) errx(125, "usage: floor writes|opens|paths COMMAND...");
    reads_paths = strcmp(words[1], "paths") == 0;
    checked(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "no_new_privs");
    apply_landlock();
    watch(strcmp(words[1], "opens") == 0);
    if (checked(fork(), "fork") == 0) {
        execvp(words[2], words + 2);
        err(127, "%s", words[2]);
    }
    int status;
    checked(wait(&status), "wait");
    return WIFEXITED(status) ? WEXITSTATUS(status) : 125;
}
