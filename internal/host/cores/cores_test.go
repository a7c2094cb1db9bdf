package cores

import (
	"fmt"
	"testing"
	"testing/fstest"
)

const intelFast = "sys/devices/cpu_core/cpus"

// capacities returns the files of eight cores with two CPUs each.
func capacities(byCore ...int) map[string]string {
	files := map[string]string{}
	for cpu := range 16 {
		files[fmt.Sprintf("sys/devices/system/cpu/cpu%d/cpu_capacity", cpu)] = fmt.Sprint(byCore[cpu%8])
	}
	return files
}

func with(files map[string]string, name, text string) map[string]string {
	files[name] = text
	return files
}

func TestHighestEfficiencyClassIsCounted(t *testing.T) {
	var records []byte
	for _, class := range []byte{0, 1, 2, 2, 0, 2} {
		records = append(append(records, 0, 0, 0, 0, 48, 0, 0, 0, 1, class), make([]byte, 38)...)
	}
	if got := countHighestClass(records); got != 3 {
		t.Errorf("got %d cores, want 3", got)
	}
	for end := range records {
		if got := countHighestClass(records[:end]); got > end/48 {
			t.Errorf("%d bytes gave %d cores", end, got)
		}
	}
}

func TestCoresAmongTheAllowedCPUsAndWithinTheQuota(t *testing.T) {
	const guess = 99
	for _, c := range []struct {
		name, allowed string
		files         map[string]string
		want          int
	}{
		{"all", "0-15", nil, 8},
		{"both threads of two cores", "0-1,8-9", nil, 2},
		{"one thread of four cores", "0-3", nil, 4},
		{"some of each", "0,2-3,8", nil, 3},
		{"offline CPUs", "0-63", nil, 8},
		{"no topology", "32-35", nil, guess},
		{"no list", "", nil, guess},
		{"Intel's hybrid", "0-15", with(capacities(1024, 1024, 1024, 1024, 1024, 1024, 640, 640), intelFast, "0-5,8-13"), 6},
		{"only its efficiency cores", "4-7", map[string]string{intelFast: "0-3,8-11"}, 4},
		{"two performance cores", "0-15", map[string]string{intelFast: "0-1,8-9"}, 8},
		{"big and little", "0-15", capacities(414, 414, 414, 414, 1024, 1024, 1024, 1024), 4},
		{"two sizes of big", "0-15", capacities(280, 280, 280, 855, 855, 855, 855, 1024), 5},
		{"equal capacities", "0-15", capacities(1024, 1024, 1024, 1024, 1024, 1024, 1024, 1024), 8},
		{"no quota", "0-15",
			map[string]string{"v2/a/b/cpu.max": "max 100000", "v1/cpu.cfs_quota_us": "-1", "v1/cpu.cfs_period_us": "100000"}, 8},
		{"a quota above the cores", "0-1,8-9", map[string]string{"v2/a/b/cpu.max": "400000 100000"}, 2},
		{"a parent's quota", "0-15", map[string]string{"v2/a/b/cpu.max": "600000 100000", "v2/a/cpu.max": "350000 100000"}, 3},
		{"half a core in version 1", "0-15",
			map[string]string{"v1/cpu.cfs_quota_us": "50000", "v1/cpu.cfs_period_us": "100000"}, 1},
	} {
		root := fstest.MapFS{}
		write := func(name, text string) { root[name] = &fstest.MapFile{Data: []byte(text + "\n")} }
		write("proc/self/status", "Name:\tsluice\nCpus_allowed_list:\t"+c.allowed+"\nMems_allowed_list:\t0")
		write("proc/self/cgroup", "3:cpu,cpuacct:/\n0::/a/b")
		write("proc/self/mountinfo",
			"29 23 0:26 / /v2 rw - cgroup2 cgroup2 rw\n30 23 0:27 / /v1 rw - cgroup cgroup rw,cpu,cpuacct")
		for cpu := range 16 {
			write(fmt.Sprintf("sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu), fmt.Sprint(cpu%8, ",", cpu%8+8))
		}
		for name, text := range c.files {
			write(name, text)
		}
		if got := usableIn(root, guess); got != c.want {
			t.Errorf("%s: got %d cores, want %d", c.name, got, c.want)
		}
	}
}
