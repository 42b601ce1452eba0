from fake_board import write_gpu_clock

from rgbd_edge.bench.machine import Health, HealthMeter

ORIN = {
    "thermal/thermal_zone0/temp": 51500,
    "thermal/thermal_zone1/temp": -256000,
    "thermal/cooling_device0/type": "cpufreq-cpu0",
    "thermal/cooling_device0/cur_state": 0,
    "thermal/cooling_device1/type": "pwm-fan",
    "thermal/cooling_device1/cur_state": 2,
    "hwmon/hwmon1/name": "ina3221",
    "hwmon/hwmon1/in1_label": "VDD_IN",
    "hwmon/hwmon1/in1_input": 5000,
    "hwmon/hwmon1/curr1_input": 1500,
    "hwmon/hwmon2/name": "nvme",
    "hwmon/hwmon2/temp1_input": 70000,
    "hwmon/hwmon3/oc3_event_cnt": 27390,
}


def state(root, files):
    for name, value in files.items():
        (path := root / "sys/class" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{value}\n")


def test_a_jetson_throttles_only_while_its_clocks_are_held_back(tmp_path):
    state(tmp_path, ORIN)
    read = HealthMeter(tmp_path)
    assert read() == Health(51.5, {"VDD_IN": 7.5}, [])
    state(tmp_path, {"hwmon/hwmon3/oc3_event_cnt": 27391, "thermal/cooling_device0/cur_state": 3})
    assert read().throttled_by == ["cpufreq-cpu0 (cooling_device0)", "oc3_event_cnt"]
    assert read().throttled_by == ["cpufreq-cpu0 (cooling_device0)"]


def test_the_gpus_clock_is_read_and_a_cap_on_it_is_throttling(tmp_path):
    state(
        tmp_path,
        {"thermal/cooling_device2/type": "devfreq-17000000.gpu", "thermal/cooling_device2/cur_state": 2},
    )
    health = HealthMeter(write_gpu_clock(tmp_path, 408, 306, 1020))()
    assert (health.gpu_clock_mhz, health.throttled_by) == (408, ["devfreq-17000000.gpu (cooling_device2)"])


def test_a_pc_gives_power_from_its_energy_counter_unless_that_wraps(tmp_path):
    package = "powercap/intel-rapl:0"
    state(tmp_path, {f"{package}/name": "package-0", f"{package}/energy_uj": 10**6})
    read = HealthMeter(tmp_path)
    state(tmp_path, {f"{package}/energy_uj": 10**7})
    assert read().power_w["package-0"] > 0
    state(tmp_path, {f"{package}/energy_uj": 5})
    assert read().power_w == {}


def test_a_silent_machine_is_not_called_unthrottled(tmp_path):
    assert HealthMeter(tmp_path)() == Health(None, {}, None)
