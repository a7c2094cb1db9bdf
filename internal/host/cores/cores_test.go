package cores

import (
	"fmt"
	"testing"
	"testing/fstest"
)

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
