/* A stand-in for libnvidia-ml.so.1, with the signatures of nvml.h. nvml.py writes the machine into its variables. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, UNINITIALIZED = 1, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7 };
typedef unsigned long long bytes;
typedef struct { bytes total, free, used; } Memory;
typedef struct { unsigned gpu, memory; } Utilization;
typedef struct { unsigned pid; bytes usedGpuMemory; unsigned gpuInstanceId, computeInstanceId; } Process;
typedef struct { unsigned pid; bytes timeStamp; unsigned smUtil, memUtil, encUtil, decUtil; } Sample;
typedef struct { char legacy[16]; unsigned domain, bus, device, deviceId, subSystemId; char busId[32]; } Pci;
typedef const char *Device; /* the start of its variables' names */

static int started;

static const char *text(const char *prefix, const char *name) {
    char key[96];
    snprintf(key, sizeof key, "NVML_%s_%s", prefix, name);
    return getenv(key);
}

static long long number(const char *prefix, const char *name) {
    return text(prefix, name) ? atoll(text(prefix, name)) : 0;
}

static int copy(const char *value, char *out, unsigned size) {
    if (!started) return UNINITIALIZED;
    return snprintf(out, size, "%s", value) < (int)size ? SUCCESS : INSUFFICIENT_SIZE;
}

static int handle(const char *name, Device *out, int missing) {
    if (!started) return UNINITIALIZED;
    if (!text(name, "UUID")) return missing;
    *out = strdup(name);
    return number(name, "ERROR");
}

/* A user's id is a number, or a file in which a process leaves it. 0 is "not there yet". */
static unsigned user(Device device, int index, const char *what) {
    char name[32];
    snprintf(name, sizeof name, "USER%d_%s", index, what);
    const char *value = text(device, name);
    unsigned found = 0;
    FILE *file = value && value[0] == '/' ? fopen(value, "r") : NULL;
    if (!file) return value ? (unsigned)atoi(value) : 0;
    if (fscanf(file, "%u", &found) != 1) found = 0;
    fclose(file);
    return found;
}

int nvmlInitWithFlags(unsigned flags) {
    while (number("SYSTEM", "HANGS")) sleep(1);
    started = !number("SYSTEM", "ERROR");
    return number("SYSTEM", "ERROR");
}

const char *nvmlErrorString(int result) { return "Unknown Error"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { return copy(text("SYSTEM", "DRIVER"), out, size); }
int nvmlSystemGetCudaDriverVersion(int *out) { *out = number("SYSTEM", "CUDA"); return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *out) { *out = number("SYSTEM", "COUNT"); return started ? SUCCESS : UNINITIALIZED; }
int nvmlDeviceGetName(Device device, char *out, unsigned size) { return copy(text(device, "NAME"), out, size); }
int nvmlDeviceGetUUID(Device device, char *out, unsigned size) { return copy(text(device, "UUID"), out, size); }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device *out) {
    char name[32];
    snprintf(name, sizeof name, "GPU%u", index);
    return handle(name, out, INVALID_ARGUMENT);
}

int nvmlDeviceGetCudaComputeCapability(Device device, int *major, int *minor) {
    *major = number(device, "MAJOR");
    *minor = number(device, "MINOR");
    return *major ? SUCCESS : INVALID_ARGUMENT; /* a slice has none of its own */
}

int nvmlDeviceGetPciInfo_v3(Device device, Pci *out) { return copy(text(device, "BUS"), out->busId, sizeof out->busId); }

int nvmlDeviceGetMemoryInfo(Device device, Memory *out) {
    *out = (Memory){number(device, "TOTAL"), number(device, "TOTAL") - number(device, "USED"), number(device, "USED")};
    return number(device, "MIG") ? 4 /* no permission */ : out->total ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetUtilizationRates(Device device, Utilization *out) {
    *out = (Utilization){number(device, "LOAD"), 0};
    return text(device, "LOAD") ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetMigMode(Device device, unsigned *current, unsigned *pending) {
    *current = *pending = number(device, "MIG");
    return *current ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetMaxMigDeviceCount(Device device, unsigned *out) { *out = 7; return SUCCESS; }

int nvmlDeviceGetMigDeviceHandleByIndex(Device device, unsigned index, Device *out) {
    char name[32];
    snprintf(name, sizeof name, "%sS%u", device, index);
    return handle(name, out, NOT_FOUND);
}

int nvmlDeviceGetComputeRunningProcesses_v3(Device device, unsigned *count, Process *out) {
    unsigned found = 0;
    for (int index = 0; index < number(device, "USERS"); index++) {
        unsigned pid = user(device, index, "PID");
        bytes megabytes = user(device, index, "MIB");
        if (pid && out && found < *count) out[found] = (Process){pid, megabytes ? megabytes << 20 : ~0ULL, ~0U, ~0U};
        found += pid != 0;
    }
    int status = found > *count ? INSUFFICIENT_SIZE : SUCCESS;
    *count = found;
    return status;
}

int nvmlDeviceGetProcessUtilization(Device device, Sample *out, unsigned *count, bytes since) {
    unsigned found = 0;
    if (!text(device, "LOAD")) return NOT_SUPPORTED;
    for (int index = 0; index < number(device, "USERS"); index++) {
        unsigned pid = user(device, index, "PID"), load = user(device, index, "LOAD");
        if (pid && load && out && found < *count) out[found] = (Sample){pid, since + 1, load, 0, 0, 0};
        found += pid && load;
    }
    int status = !found ? NOT_FOUND : found > *count ? INSUFFICIENT_SIZE : SUCCESS;
    *count = found;
    return status;
}
