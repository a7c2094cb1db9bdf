package wholefile

import (
	"errors"
	"strings"

	"golang.org/x/sys/windows"
)

func statDisk(dir string) (d disk, err error) {
	name, err := windows.UTF16PtrFromString(dir)
	if err != nil {
		return d, err
	}
	var volume [windows.MAX_PATH + 1]uint16
	err = errors.Join(
		windows.GetDiskFreeSpaceEx(name, &d.freeBytes, &d.totalBytes, nil),
		windows.GetVolumePathName(name, &volume[0], uint32(len(volume))),
	)
	d.id = strings.ToUpper(windows.UTF16ToString(volume[:]))
	return d, err
}
