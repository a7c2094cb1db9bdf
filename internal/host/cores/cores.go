// Package cores counts the processor cores on which a compute thread adds speed.
package cores

import (
	"cmp"
	"io/fs"
	"os"
	"runtime"
	"strconv"
	"strings"

	"github.com/klauspost/cpuid/v2"

	"github.com/sluice/sluice/internal/host/cgroup"
)

// Usable is the number of physical cores among the CPUs that the process may run on, within its cgroup's quota
// and GOMAXPROCS. A core's second hardware thread adds nothing to kernels that already fill its vector units.
func Usable() int {
	cores := runtime.NumCPU()
	if cores == cpuid.CPU.LogicalCores {
		cores = min(cores, cmp.Or(cpuid.CPU.PhysicalCores, cores))
	}
	if runtime.GOOS == "linux" {
		cores = usableIn(os.DirFS("/"), cores)
	}
	return min(cores, runtime.GOMAXPROCS(0))
}

// usableIn starts from guess where Linux does not show the topology.
func usableIn(root fs.FS, guess int) int {
	cores := cmp.Or(physical(root), guess)
	// GOMAXPROCS rounds a quota up, to at least 2, and misses that of a parent group.
	for _, dir := range cgroup.Enclosing(root, cgroup.V2) {
		quota, period, _ := strings.Cut(cgroup.Read(root, dir, "cpu.max"), " ")
		cores = within(cores, quota, period)
	}
	for _, dir := range cgroup.Enclosing(root, "cpu") {
		cores = within(cores, cgroup.Read(root, dir, "cpu.cfs_quota_us"), cgroup.Read(root, dir, "cpu.cfs_period_us"))
	}
	return cores
}

// within rounds down, since one thread that is throttled holds up all the others.
func within(cores int, quota, period string) int {
	if number(quota) <= 0 || number(period) <= 0 { // "max" and -1 mean no limit
		return cores
	}
	return min(cores, max(number(quota)/number(period), 1))
}

// physical counts the cores that have an allowed CPU, or returns 0 if that is not known.
func physical(root fs.FS) int {
	_, allowed, _ := strings.Cut(cgroup.Read(root, "proc/self/status"), "\nCpus_allowed_list:")
	allowed, _, _ = strings.Cut(allowed, "\n")
	cores := map[string]bool{} // by the list of their CPUs
	for span := range strings.SplitSeq(strings.TrimSpace(allowed), ",") {
		first, last, _ := strings.Cut(span, "-")
		for cpu := number(first); first != "" && cpu <= number(cmp.Or(last, first)); cpu++ {
			// The list may name CPUs that are offline, which have no topology.
			siblings := cgroup.Read(root, "sys/devices/system/cpu", "cpu"+strconv.Itoa(cpu), "topology/thread_siblings_list")
			if siblings != "" {
				cores[siblings] = true
			}
		}
	}
	return len(cores)
}

// number takes any other text as 0.
func number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}
