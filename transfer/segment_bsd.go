//go:build unix && !linux

package transfer

import "os"

func defaultSegmentDir() string { return os.TempDir() }

func reserve(file *os.File, offset, sizeBytes int64) error {
	_, err := file.WriteAt(make([]byte, sizeBytes), offset)
	return err
}
