/* Opens a database that is in memory. RHEL 9's SQLite is too old to have sqlite3_deserialize. */
#pragma once

#include <sqlite3.h>

#include "profilefs/base/scan.h"

/* Read-only. The bytes must last until it is closed, which it must be even after a failure. */
int sqlite_open_copy(struct slice bytes, sqlite3 **database);
