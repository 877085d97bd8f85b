/* The EAL, its log, and threads. */
#include "shim.h"

#include <errno.h>
#include <stdio.h>

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_lcore.h>
#include <rte_log.h>
#include <rte_timer.h>
#include <rte_version.h>

static tm_log_fn log_sink;

static ssize_t write_log(void *cookie __rte_unused, const char *text, size_t length)
{
	log_sink(text, length);
	return (ssize_t)length;
}

const char *tm_version(void)
{
	return rte_version();
}

const char *tm_driver_folder(void)
{
	return RTE_EAL_PMD_PATH;
}

int tm_eal_init(int argc, char **argv, tm_log_fn log)
{
	/* Both streams stay open for good: other threads may hold either. */
	FILE *log_stream = fopencookie(NULL, "w", (cookie_io_functions_t){ .write = write_log });
	FILE *discard = fopencookie(NULL, "w", (cookie_io_functions_t){ 0 });
	if (log_stream == NULL || discard == NULL)
		return -ENOMEM;
	log_sink = log;
	rte_openlog_stream(log_stream);

	/* A wrong argument makes the EAL print pages of usage, past its log. */
	FILE *real_stdout = stdout;
	stdout = discard;
	int result = rte_eal_init(argc, argv);
	stdout = real_stdout;
	if (result >= 0)
		return 0;
	return rte_errno > 0 ? -rte_errno : -EINVAL;
}

void tm_run_timers(void)
{
	/* This fails, and does nothing, until a driver has set the timers up. */
	rte_timer_manage();
}

bool tm_eal_has_hugepages(void)
{
	return rte_eal_has_hugepages() != 0;
}

int tm_thread_register(void)
{
	return rte_thread_register() == 0 ? 0 : -rte_errno;
}

void tm_thread_unregister(void)
{
	rte_thread_unregister();
}
