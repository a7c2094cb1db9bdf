//go:build unix && !linux

package transfer

import "os"

func defaultSegmentDir() string { return os.TempDir() }

func reserve(file *os.File, sizeBytes int64) error {
	_, err := file.Write(make([]byte, sizeBytes))
	return err
}
