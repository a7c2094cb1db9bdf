package memory

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/host/cgroup"
)

// hierarchy names the files of one version of the memory controller.
type hierarchy struct {
	controller string
	limits     []string
	usage      string
	statPrefix string // selects the figures of memory.stat that include child groups
}

func hierarchies() []hierarchy {
	return []hierarchy{
		{"memory", []string{"memory.limit_in_bytes"}, "memory.usage_in_bytes", "total_"},
		{cgroup.V2, []string{"memory.max", "memory.high"}, "memory.current", ""},
	}
}

// availableIn returns the least that the machine and each enclosing cgroup leave.
func availableIn(root fs.FS) (int64, string, error) {
	kib, ok := readFields(root, "proc/meminfo")["MemAvailable:"]
	if !ok {
		return 0, "", errors.New("/proc/meminfo has no MemAvailable")
	}
	least, source := kib<<10, "machine"
	for _, h := range hierarchies() {
		for _, dir := range cgroup.Enclosing(root, h.controller) {
			if left, ok := h.left(root, dir); ok && left < least {
				least, source = left, "cgroup"
			}
		}
	}
	return least, source, nil
}

// left returns a group's limit less what its members hold and the kernel cannot drop.
func (h hierarchy) left(root fs.FS, dir string) (int64, bool) {
	var limits []int64
	for _, name := range h.limits {
		if limit, ok := readNumber(root, dir, name); ok {
			limits = append(limits, limit)
		}
	}
	stat := readFields(root, path.Join(dir, "memory.stat"))
	if limit, ok := stat["hierarchical_memory_limit"]; ok { // In v1 it covers ancestors that are not mounted.
		limits = append(limits, limit)
	}
	if len(limits) == 0 {
		return 0, false
	}
	usage, _ := readNumber(root, dir, h.usage)
	droppable := stat[h.statPrefix+"active_file"] + stat[h.statPrefix+"inactive_file"]
	return max(slices.Min(limits)-max(usage-droppable, 0), 0), true
}

func readNumber(root fs.FS, dir, name string) (int64, bool) {
	n, err := strconv.ParseInt(cgroup.Read(root, dir, name), 10, 64)
	return n, err == nil
}

// readFields parses lines that start with a name and a number.
func readFields(root fs.FS, name string) map[string]int64 {
	fields := map[string]int64{}
	for line := range strings.Lines(cgroup.Read(root, name)) {
		if f := strings.Fields(line); len(f) >= 2 {
			if n, err := strconv.ParseInt(f[1], 10, 64); err == nil {
				fields[f[0]] = n
			}
		}
	}
	return fields
}
