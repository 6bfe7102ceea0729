#include "api/sweep/worker_pool.h"
#include "base/runtime.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PROGRESS_INTERVAL_MS = 100 };

typedef struct {
    pid_t pid; /* 0 if not running */
    int channel;
    size_t next, end; /* assigned jobs are [next, end); `next` is in progress */
    bool is_retry;
} worker;

typedef struct {
    const eqf_job_batch *batch;
    worker *workers;
    size_t worker_count, next_unassigned, finished_count;
} worker_pool;

typedef struct {
    eqf_status status;
    char message[1024];
} job_reply;

void eqf_set_worker_timeout(double seconds)
{
    double microseconds = ceil(1e6 * seconds);
    struct timeval timeout = {(time_t)(microseconds / 1e6), (suseconds_t)fmod(microseconds, 1e6)};
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value = timeout}, NULL);
}

/* The parent handles termination signals and the worker exits with it, so SIGINT is not recorded as a trial crash. */
static void set_worker_signal_handlers(void)
{
    static const int ignored[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2};
    static const int fatal[] = {SIGPROF, SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
    sigset_t empty_mask;
    for (size_t i = 0; i < EQF_COUNT(ignored); i++)
        signal(ignored[i], SIG_IGN);
    for (size_t i = 0; i < EQF_COUNT(fatal); i++)
        signal(fatal[i], SIG_DFL);
    sigemptyset(&empty_mask);
    sigprocmask(SIG_SETMASK, &empty_mask, NULL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

static _Noreturn void run_worker(const eqf_job_batch *batch, int channel, pid_t parent)
{
    set_worker_signal_handlers();
    eqf_detach_call();
    eqf_unbind_thread();
    eqf_set_threads(1);
    size_t index;
    while (getppid() == parent && recv(channel, &index, sizeof index, 0) == sizeof index) {
        job_reply reply = {.status = batch->run_job(batch->context, index)};
        eqf_set_worker_timeout(0);
        snprintf(reply.message, sizeof reply.message, "%s", eqf_error_message());
        send(channel, &reply, sizeof reply, MSG_NOSIGNAL);
    }
    _exit(0);
}

static eqf_status spawn_worker(worker *w, const eqf_job_batch *batch)
{
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) != 0)
        return EQF_FAIL(EQF_IO_ERROR, "cannot start a worker: socketpair: %s", strerror(errno));
    pid_t parent = getpid(), pid = fork();
    int fork_errno = errno;
    close(sockets[pid ? 1 : 0]);
    if (!pid)
        run_worker(batch, sockets[1], parent);
    if (pid < 0) {
        close(sockets[0]);
        return EQF_FAIL(EQF_IO_ERROR, "cannot start a worker: fork: %s", strerror(fork_errno));
    }
    w->pid = pid;
    w->channel = sockets[0];
    return EQF_OK;
}

/* Waits for the worker to exit. Returns the terminating signal, or 0. */
static int reap_worker(worker *w)
{
    int status = 0;
    while (waitpid(w->pid, &status, 0) < 0 && errno == EINTR)
        continue;
    close(w->channel);
    w->pid = 0;
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

static void terminate_worker(worker *w)
{
    if (w->pid) {
        kill(w->pid, SIGKILL);
        reap_worker(w);
    }
}

/* Assigns the next affinity group, or else steals the second half of the most loaded worker's queue. */
static void claim_jobs(worker_pool *p, worker *w)
{
    const eqf_job *jobs = p->batch->jobs;
    w->next = w->end = p->next_unassigned;
    while (w->end < p->batch->job_count && jobs[w->end].affinity_key == jobs[w->next].affinity_key)
        w->end++;
    p->next_unassigned = w->end;
    if (w->next < w->end)
        return;
    worker *busiest = w;
    for (worker *other = p->workers; other < p->workers + p->worker_count; other++)
        if (other->end - other->next > busiest->end - busiest->next)
            busiest = other;
    w->end = busiest->end;
    w->next = busiest->end -= (busiest->end - busiest->next) / 2;
}

static eqf_status dispatch_job(worker_pool *p, worker *w)
{
    if (w->next == w->end)
        claim_jobs(p, w);
    if (w->next == w->end) {
        terminate_worker(w);
        return EQF_OK;
    }
    if (!w->pid)
        EQF_TRY(spawn_worker(w, p->batch));
    send(w->channel, &p->batch->jobs[w->next].index, sizeof(size_t),
         MSG_NOSIGNAL); /* receive_reply detects a worker exit */
    return EQF_OK;
}

static eqf_status receive_reply(worker_pool *p, worker *w)
{
    job_reply reply;
    if (recv(w->channel, &reply, sizeof reply, 0) != sizeof reply) {
        int signal_number = reap_worker(w);
        /* SIGKILL is external (a user or the OOM killer), so the job is retried once. */
        w->is_retry = signal_number == SIGKILL && !w->is_retry;
        if (w->is_retry)
            return dispatch_job(p, w);
        EQF_TRY(p->batch->on_worker_exit(p->batch->context, p->batch->jobs[w->next].index, signal_number));
    } else if (reply.status != EQF_OK)
        return EQF_FAIL(reply.status, "%s", reply.message);
    w->is_retry = false;
    w->next++;
    p->finished_count++;
    return dispatch_job(p, w);
}

static eqf_status supervise_workers(worker_pool *p, eqf_arena *arena)
{
    EQF_NEW(struct pollfd, channels, p->worker_count, arena);
    if (!eqf_report_progress(p->batch->progress, "trials", 0))
        return EQF_OK;
    for (size_t i = 0; i < p->worker_count; i++)
        EQF_TRY(dispatch_job(p, &p->workers[i]));
    size_t job_count = p->batch->job_count;
    while (p->finished_count < job_count &&
           eqf_report_progress(p->batch->progress, "trials", (double)p->finished_count / (double)job_count)) {
        for (size_t i = 0; i < p->worker_count; i++)
            channels[i] = (struct pollfd){p->workers[i].pid ? p->workers[i].channel : -1, POLLIN, 0};
        if (poll(channels, p->worker_count, PROGRESS_INTERVAL_MS) < 0 && errno != EINTR)
            return EQF_FAIL(EQF_IO_ERROR, "waiting for the workers: %s", strerror(errno));
        for (size_t i = 0; i < p->worker_count; i++)
            if (channels[i].revents)
                EQF_TRY(receive_reply(p, &p->workers[i]));
    }
    return EQF_OK;
}

eqf_status eqf_run_job_batch(const eqf_job_batch *batch)
{
    EQF_SCRATCH(scratch);
    worker_pool p = {batch, .worker_count = EQF_MIN(eqf_get_thread_count(), batch->job_count)};
    EQF_ALLOC(p.workers, p.worker_count, scratch);
    eqf_status status = supervise_workers(&p, scratch);
    for (size_t i = 0; i < p.worker_count; i++)
        terminate_worker(&p.workers[i]);
    return status;
}
