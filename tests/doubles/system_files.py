"""Trees of /sys, /proc and /dev, as the kernel and AWS's driver lay them out."""

GIB = 1 << 30
_INSTANCES = {  # the PCI id, chips, cores on each, and the machine's memory in GiB
    "inf1.xlarge": (0x7064, 1, 4, 7.5),
    "inf2.xlarge": (0x7264, 1, 2, 15.3),
    "inf2.8xlarge": (0x7264, 1, 2, 123),
    "inf2.24xlarge": (0x7264, 6, 2, 369),
}
_LIBRARIES = {  # by Ubuntu's package
    "aws-neuronx-runtime-lib": "opt/aws/neuron/lib/libnrt.so.1",
    "libxml2": "usr/lib/x86_64-linux-gnu/libxml2.so.2",
    "libarchive13": "usr/lib/x86_64-linux-gnu/libarchive.so.13",
    "libcrypt1": "usr/lib/x86_64-linux-gnu/libcrypt.so.1",
    "libpython3.11": "usr/lib/x86_64-linux-gnu/libpython3.11.so.1.0",
}


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


def pci(address, vendor, device, kind=0x030000):
    folder = f"sys/bus/pci/devices/{address}"
    return {
        f"{folder}/vendor": f"{vendor:#06x}",
        f"{folder}/device": f"{device:#06x}",
        f"{folder}/class": f"{kind:#08x}",
    }


def memory(gibibytes):
    kilobytes = int(gibibytes * GIB) // 1024
    return {"proc/meminfo": f"MemTotal: {kilobytes} kB\nMemAvailable: {kilobytes * 9 // 10} kB\nSwapTotal: 0 kB"}


def nvidia_card(device, bus=1):
    """With its audio function, which is no second GPU."""
    return pci(f"0000:{bus:02x}:00.0", 0x10DE, device) | pci(f"0000:{bus:02x}:00.1", 0x10DE, 0x22BA, 0x040300)


def container(memory_bytes, cores):
    limits = {"memory.max": memory_bytes, "memory.current": 0, "cpu.max": f"{int(cores * 100000)} 100000"}
    return {".dockerenv": "", "proc/self/cgroup": "0::/"} | {f"sys/fs/cgroup/{k}": v for k, v in limits.items()}


def ubuntu(*packages):
    """With these of the system's packages installed."""
    return {"usr/bin/apt-get": "", **{_LIBRARIES[name]: "" for name in packages}}


def instance(name, driver=True, used_by_core=0):
    device, chips, cores, gibibytes = _INSTANCES[name]
    network_card = pci("0000:00:05.0", 0x1D0F, 0xEC20, 0x020000)  # Amazon's too
    files = memory(gibibytes) | network_card | {"sys/devices/virtual/dmi/id/product_name": name}
    files["proc/devices"] = "Character devices:\n  1 mem" + "\n243 neuron" * driver
    for chip in range(chips):
        files |= pci(f"0000:00:{0x1A + chip:02x}.0", 0x1D0F, device, 0x088000)
        if driver:
            files |= {f"dev/neuron{chip}": "", "sys/module/neuron/version": "2.24.7.0"}
            for core in range(cores):
                folder = f"sys/devices/virtual/neuron_device/neuron{chip}/neuron_core{core}"
                files[f"{folder}/stats/memory_usage/device_mem/total"] = used_by_core
                files[f"{folder}/stats/memory_usage/device_mem/peak"] = used_by_core
    return files
