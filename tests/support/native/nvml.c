/* libnvidia-ml.so.1 and nvml.dll, as far as the probe and torch call them. */

#include "cards.h"

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3 };

struct pci_info {
    char short_address[16];
    unsigned domain, bus, device, device_and_vendor, subsystem;
    char address[32];
};

int nvmlInit_v2(void) { return play_fault("STANDIN_NVML_FAULT"); }
int nvmlInit(void) { return nvmlInit_v2(); }
int nvmlInitWithFlags(unsigned flags) { return nvmlInit_v2(); }
int nvmlShutdown(void) { return SUCCESS; }
const char *nvmlErrorString(int code) { return "an error of the stand-in driver"; }

int nvmlSystemGetDriverVersion(char *text, unsigned size) {
    snprintf(text, size, "%s", setting("STANDIN_DRIVER"));
    return SUCCESS;
}

int nvmlSystemGetCudaDriverVersion_v2(int *version) {
    *version = atoi(setting("STANDIN_CUDA"));
    return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = read_cards();
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(int number, struct card **handle) {
    if (number >= read_cards())
        return INVALID_ARGUMENT;
    *handle = &cards[number];
    return cards[number].nvml_error;
}

int nvmlDeviceGetName(struct card *card, char *text, unsigned size) {
    snprintf(text, size, "%s", card->name);
    return SUCCESS;
}

int nvmlDeviceGetUUID(struct card *card, char *text, unsigned size) {
    snprintf(text, size, "GPU-5ca1ab1e-0000-0000-0000-%012d", (int)(card - cards));
    return SUCCESS;
}

int nvmlDeviceGetCudaComputeCapability(struct card *card, int *major, int *minor) {
    *major = card->major;
    *minor = card->minor;
    return SUCCESS;
}

int nvmlDeviceGetPciInfo_v3(struct card *card, struct pci_info *info) {
    *info = (struct pci_info){.device_and_vendor = card->device_id << 16 | 0x10de};
    return SUCCESS;
}

/* torch insists on the rest before it words its out-of-memory message. */

int nvmlDeviceGetHandleByPciBusId_v2(const char *address, struct card **handle) {
    *handle = cards;
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses(struct card *card, unsigned *count, void *processes) {
    *count = 0;
    return SUCCESS;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(void) { return NOT_SUPPORTED; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2(void) { return NOT_SUPPORTED; }
int nvmlDeviceGetGpuFabricInfoV(void) { return NOT_SUPPORTED; }
