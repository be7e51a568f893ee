#include "libbpf.h"
