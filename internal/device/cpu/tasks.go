package cpu

import "github.com/sluice/sluice/kernels"

type taskJob func(core *kernels.Core, task int)

func (j taskJob) run(t *thread, from, to int) {
	for task := from; task < to; task++ {
		j(t.Core, task)
	}
}

// RunTasks lends the device's threads to work of the caller's own. It calls do for each task from 0 up to tasks, with the
// core of the thread that runs it, and returns once all have ended. Like any operation, it must not overlap with another.
func (d *Device) RunTasks(tasks int, do func(core *kernels.Core, task int)) {
	d.run(taskJob(do), tasks)
}

// Threads counts the device's threads, with the caller's.
func (d *Device) Threads() int { return len(d.threads) }
