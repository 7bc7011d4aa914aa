/* Complex multiplication and division. */

#include "routine.h"

#define REAL float
#define WIDER double
#define MULTIPLY __mulsc3
#define DIVIDE __divsc3
#define BUILTIN(name) __builtin_##name##f
#include "complex.h"

#define REAL double
#define MULTIPLY __muldc3
#define DIVIDE __divdc3
#define BUILTIN(name) __builtin_##name
#define LIMIT(name) __DBL_##name##__
#include "complex.h"

#if defined __x86_64__ && !defined _WIN32
#define REAL long double
#define MULTIPLY __mulxc3
#define DIVIDE __divxc3
#define BUILTIN(name) __builtin_##name##l
#define LIMIT(name) __LDBL_##name##__
#include "complex.h"
#endif
