"""Folders laid out like the system files of a board."""


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def write_jetson(root, l4t="36.4.3", mode=0):
    major, revision = l4t.split(".", 1)
    return write_files(
        root,
        {
            "proc/device-tree/model": "NVIDIA Jetson Orin Nano Developer Kit\0",
            "proc/cpuinfo": "processor\t: 0\nmodel name\t: ARMv8 Processor rev 1 (v8l)\n",
            "etc/nv_tegra_release": f"# R{major} (release), REVISION: {revision}, GCID: 1, BOARD: generic\n",
            "etc/nvpmodel.conf": "# < POWER_MODEL ID=9 NAME=OLD >\n< POWER_MODEL ID=0 NAME=15W >\n"
            "CPU_ONLINE CORE_0 1\n< POWER_MODEL ID=2 NAME=MAXN_SUPER >\n< PM_CONFIG DEFAULT=0 >\n",
            "var/lib/nvpmodel/status": f"pmode:{mode:04} fmode:quiet",
        },
    )


def write_cores(root, count, on):
    """An Orin's CPU. Cores that are off still state their clocks, but are in no topology and no cpuinfo."""
    files = {
        "present": f"0-{count - 1}",
        "possible": f"0-{count - 1}",
        "online": f"0-{on - 1}",
        "kernel_max": 255,
    }
    for core in range(count):
        files |= {f"cpu{core}/online": int(core < on), f"cpu{core}/cpufreq/cpuinfo_max_freq": 2201600}
    for core in range(on):
        cluster = f"{core // 4 * 4}-{core // 4 * 4 + 3}"
        topology = {"physical_package_id": core // 4, "core_id": core % 4, "core_siblings_list": cluster}
        files |= {f"cpu{core}/topology/{name}": value for name, value in topology.items()}
    write_files(root / "sys/devices/system/cpu", {name: f"{value}\n" for name, value in files.items()})
    core = (
        "model name\t: ARMv8 Processor rev 1 (v8l)\n"
        "Features\t: fp asimd atomics fphp asimdhp asimdrdm asimddp\n"
        "CPU implementer\t: 0x41\nCPU architecture: 8\n"
        "CPU variant\t: 0x0\nCPU part\t: 0xd42\nCPU revision\t: 1\n"
    )
    return write_files(root, {"proc/cpuinfo": "".join(f"processor\t: {n}\n{core}\n" for n in range(on))})


def write_gpu_clock(root, now_mhz, lowest_mhz, highest_mhz):
    clocks = {"cur": now_mhz, "min": lowest_mhz, "max": highest_mhz}
    write_files(
        root / "sys/class/devfreq/17000000.gpu",
        {f"{name}_freq": f"{mhz}000000\n" for name, mhz in clocks.items()},
    )
    return root
