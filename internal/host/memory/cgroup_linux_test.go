package memory

import (
	"testing"
	"testing/fstest"
)

func TestAvailableInCgroups(t *testing.T) {
	const v2 = "29 23 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n"
	for _, c := range []struct {
		name   string
		files  map[string]string
		want   int64
		source string
	}{
		{"no cgroups", nil, 1 << 20, "machine"},
		{"v2 without a limit", map[string]string{
			"proc/self/cgroup": "0::/a\n", "proc/self/mountinfo": v2, "cg/a/memory.max": "max\n",
		}, 1 << 20, "machine"},
		{"v2 page cache can be dropped", map[string]string{
			"proc/self/cgroup": "0::/a\n", "proc/self/mountinfo": v2,
			"cg/a/memory.max": "1000\n", "cg/a/memory.current": "900\n",
			"cg/a/memory.stat": "anon 100\nactive_file 300\ninactive_file 500\n",
		}, 900, "cgroup"},
		{"v2 parent is fuller", map[string]string{
			"proc/self/cgroup": "0::/a/b\n", "proc/self/mountinfo": v2,
			"cg/a/b/memory.max": "1000\n", "cg/a/memory.max": "5000\n", "cg/a/memory.current": "4800\n",
		}, 200, "cgroup"},
		{"v2 throttles first, in a namespace", map[string]string{
			"proc/self/cgroup": "0::/\n", "proc/self/mountinfo": v2, "cg/memory.max": "1000\n", "cg/memory.high": "600\n",
		}, 600, "cgroup"},
		{"v1 container sees its subtree", map[string]string{
			"proc/self/cgroup":                    "5:cpu:/other\n4:memory:/docker/x/job\n0::/\n",
			"proc/self/mountinfo":                 "40 36 0:36 /docker/x /cg/memory rw - cgroup cgroup rw,memory\n",
			"cg/memory/memory.limit_in_bytes":     "9223372036854771712\n",
			"cg/memory/job/memory.limit_in_bytes": "700\n", "cg/memory/job/memory.usage_in_bytes": "300\n",
			"cg/memory/job/memory.stat": "inactive_file 1\ntotal_inactive_file 200\n",
		}, 600, "cgroup"},
		{"v1 limit on a hidden ancestor", map[string]string{
			"proc/self/cgroup":      "4:memory:/docker/x\n",
			"proc/self/mountinfo":   "40 36 0:36 /docker/x /cg/memory rw - cgroup cgroup rw,memory\n",
			"cg/memory/memory.stat": "hierarchical_memory_limit 500\n",
		}, 500, "cgroup"},
	} {
		root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal: 4096 kB\nMemAvailable: 1024 kB\n")}}
		for name, text := range c.files {
			root[name] = &fstest.MapFile{Data: []byte(text)}
		}
		if got, source, err := availableIn(root); got != c.want || source != c.source || err != nil {
			t.Errorf("%s: got %d from the %s, %v; want %d from the %s", c.name, got, source, err, c.want, c.source)
		}
	}
}
