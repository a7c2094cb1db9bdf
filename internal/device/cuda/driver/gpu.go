//go:build cuda

package driver

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"gorgonia.org/cu"
)

// Info describes a GPU.
type Info struct {
	Index           int // in the driver's order, which CUDA_VISIBLE_DEVICES and CUDA_DEVICE_ORDER change
	Name            string
	UUID            string // as nvidia-smi -L prints it
	TotalBytes      int64
	Multiprocessors int
	Major, Minor    int  // compute capability
	DriverVersion   int  // the newest CUDA that the driver runs: 12040 is 12.4
	IsIntegrated    bool // its memory is the host's
}

func listGPUs() ([]Info, error) {
	if err := loadDriver(); err != nil {
		return nil, err
	}
	count, err := cu.NumDevices()
	if err != nil {
		return nil, named("cuDeviceGetCount", err)
	}
	if count == 0 {
		return nil, ErrNoGPU
	}
	gpus := make([]Info, count)
	for i := range gpus {
		gpus[i], err = describe(i)
		if err != nil {
			return nil, fmt.Errorf("GPU %d: %w", i, err)
		}
	}
	return gpus, nil
}

func describe(index int) (Info, error) {
	info := Info{Index: index, DriverVersion: cu.Version()}
	device, err := cu.GetDevice(index)
	if err != nil {
		return info, named("cuDeviceGet", err)
	}
	name, errName := device.Name()
	uuid, errUUID := device.UUID()
	total, errTotal := device.TotalMem()
	info.Name, info.UUID, info.TotalBytes = name, "GPU-"+uuid.String(), total
	attribute := func(which cu.DeviceAttribute) int {
		value, failure := device.Attribute(which)
		err = cmp.Or(err, named("cuDeviceGetAttribute", failure))
		return value
	}
	info.Multiprocessors = attribute(cu.MultiprocessorCount)
	info.IsIntegrated = attribute(cu.Integrated) != 0
	info.Major, info.Minor = attribute(cu.ComputeCapabilityMajor), attribute(cu.ComputeCapabilityMinor)
	err = cmp.Or(named("cuDeviceGetName", errName), named("cuDeviceGetUuid", errUUID), named("cuDeviceTotalMem", errTotal), err)
	return info, err
}

// choose finds the GPU that Open describes.
func choose(gpus []Info, wanted string) (Info, error) {
	if wanted == "" {
		return gpus[0], nil
	}
	uuid := strings.ToLower(wanted)
	if len(uuid) >= 36 && !strings.HasPrefix(uuid, "gpu-") {
		uuid = "gpu-" + uuid
	}
	var found []Info
	var all []string
	for _, gpu := range gpus {
		if wanted == strconv.Itoa(gpu.Index) || len(uuid) > len("gpu-") && strings.HasPrefix(strings.ToLower(gpu.UUID), uuid) {
			found = append(found, gpu)
		}
		all = append(all, fmt.Sprintf("%d is %s (%s)", gpu.Index, gpu.Name, gpu.UUID))
	}
	switch len(found) {
	case 1:
		return found[0], nil
	case 0:
		return Info{}, fmt.Errorf("no GPU has the index or UUID %q: %s", wanted, strings.Join(all, ", "))
	}
	return Info{}, fmt.Errorf("several GPUs have a UUID that starts with %q: %s", wanted, strings.Join(all, ", "))
}
