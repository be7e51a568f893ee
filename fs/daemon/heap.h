#pragma once

/*
 * Until the modules have started, malloc maps all but small blocks by themselves. Little of a
 * module's state is ever touched, but in the heap calloc would clear much of it.
 */
void heap_prepare(void);
