package checksum

import (
	"os"

	"golang.org/x/sys/windows"
)

// allowHoles marks a file as sparse. Where that fails, as on exFAT, the file takes all its room.
func allowHoles(file *os.File) {
	var returned uint32
	_ = windows.DeviceIoControl(windows.Handle(file.Fd()), windows.FSCTL_SET_SPARSE, nil, 0, nil, 0, &returned, nil)
}
