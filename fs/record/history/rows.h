/*
 * Makes a row for each window in which a container, a job or the node ran. A run's first and last
 * rows cover their whole windows too. Any thread may call.
 */
#pragma once

#include "fs/record/history/meter.h"
#include "fs/record/history/series.h"
#include "fs/record/history/tenures.h"
#include "fs/record/history/unjudged.h"
#include "profilefs/model/module.h"

struct row_maker {
    struct model *model;
    struct series_table *series;
    struct tenures *tenures;
    struct peaks *peaks; /* NULL without BPF */
    uint64_t window_ns;

    pthread_mutex_t mutex; /* guards what follows */
    struct meter *meters;  /* by slot, in a region */
    struct kept_row *kept; /* in a region */
    struct open_row *open; /* rows whose windows have not ended */
    struct unjudged unjudged;
    uint64_t closed_ns; /* the end of the latest window that has */
};

int rows_start(struct row_maker *maker, struct model *model, struct series_table *series,
               struct tenures *tenures);
void rows_stop(struct row_maker *maker);

void rows_run_started(struct row_maker *maker, const struct container *container);
void rows_run_ended(struct row_maker *maker, const struct container *container,
                    const struct profile *last);
void rows_window_ending(struct row_maker *maker);
void rows_sampled(struct row_maker *maker, const struct target *target,
                  const struct profile *sample);

/* The worst finding of a subject, or 0, in the window that ended then. */
void rows_reviewed(struct row_maker *maker, const struct container *container, uint64_t to_ns,
                   double severity, int64_t rule);
