// Package cores counts the processor cores on which a compute thread adds speed.
package cores

import (
	"cmp"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/klauspost/cpuid/v2"

	"github.com/sluice/sluice/internal/host/cgroup"
)

// Usable is the number of physical cores among the CPUs that the process may run on, within its cgroup's quota
// and GOMAXPROCS. A core's second hardware thread adds nothing to kernels that already fill its vector units.
//
// On a hybrid processor it counts the performance cores, on which the system runs busy threads first.
func Usable() int {
	cores := runtime.NumCPU()
	if cores == cpuid.CPU.LogicalCores {
		cores = min(cores, cmp.Or(cpuid.CPU.PhysicalCores, cores))
	}
	if runtime.GOOS == "linux" {
		cores = usableIn(os.DirFS("/"), cores)
	} else {
		cores = preferFast(performanceCores(), cores)
	}
	return min(cores, runtime.GOMAXPROCS(0))
}

// leastFastCores are worth using alone. With fewer, most of the processor's arithmetic is in its efficiency cores.
const leastFastCores = 4

func preferFast(fast, all int) int {
	if fast < leastFastCores {
		return all
	}
	return min(fast, all)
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

// physical counts the cores that have an allowed CPU, as preferFast does, or returns 0 if that is not known.
func physical(root fs.FS) int {
	_, allowed, _ := strings.Cut(cgroup.Read(root, "proc/self/status"), "\nCpus_allowed_list:")
	allowed, _, _ = strings.Cut(allowed, "\n")
	intelFast := cpus(cgroup.Read(root, "sys/devices/cpu_core/cpus")) // empty but on Intel's hybrids
	capacities, most := map[string]int{}, 0                           // by the list of a core's CPUs
	for _, cpu := range cpus(allowed) {
		dir := "sys/devices/system/cpu/cpu" + strconv.Itoa(cpu)
		siblings := cgroup.Read(root, dir, "topology/thread_siblings_list")
		if siblings == "" { // The list may name CPUs that are offline, which have no topology.
			continue
		}
		capacity := number(cgroup.Read(root, dir, "cpu_capacity"))
		switch {
		case slices.Contains(intelFast, cpu):
			capacity = 1
		case len(intelFast) > 0:
			capacity = 0
		}
		capacities[siblings], most = capacity, max(most, capacity)
	}
	fast := 0
	for _, capacity := range capacities {
		if 2*capacity > most { // Arm's big cores often come in two sizes.
			fast++
		}
	}
	return preferFast(fast, len(capacities))
}

// cpus reads a list such as 0-3,8.
func cpus(list string) (all []int) {
	for span := range strings.SplitSeq(strings.TrimSpace(list), ",") {
		first, last, _ := strings.Cut(span, "-")
		for cpu := number(first); first != "" && cpu <= number(cmp.Or(last, first)); cpu++ {
			all = append(all, cpu)
		}
	}
	return all
}

// number takes any other text as 0.
func number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}
