/* Finding the range that holds a number, in a list that is sorted by where each begins. */
#pragma once

#include "profilefs/base/support.h"

/* How many of `count` items come first and satisfy `condition`, an expression in `i_`. */
#define LEADING_COUNT(count, condition)                                                            \
    ({                                                                                             \
        size_t low_ = 0, high_ = (count);                                                          \
        while (low_ < high_) {                                                                     \
            size_t i_ = low_ + (high_ - low_) / 2;                                                 \
            if (condition)                                                                         \
                low_ = i_ + 1;                                                                     \
            else                                                                                   \
                high_ = i_;                                                                        \
        }                                                                                          \
        low_;                                                                                      \
    })

/* The last item whose `member` is at most `value`, or NULL. */
#define LIST_FLOOR(list, member, value)                                                            \
    ({                                                                                             \
        size_t found_ = LEADING_COUNT((list)->count, (list)->items[i_].member <= (value));         \
        found_ ? &(list)->items[found_ - 1] : NULL;                                                \
    })
