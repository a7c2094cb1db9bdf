package store

import (
	"os"

	"golang.org/x/sys/windows"
)

func openDirect(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|windows.FILE_FLAG_NO_BUFFERING, 0)
}

// dropFromPageCache has no counterpart on Windows.
func dropFromPageCache(*os.File, int64, int) {}
