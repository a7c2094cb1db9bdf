package jobsfile

import (
	"bytes"
	"errors"
	"fmt"
	"os"
)

// maxInMemoryBytes lets small files be read on a machine that has no writable folder.
const maxInMemoryBytes = 1 << 20

// scratch holds bytes that are written once and then read, in a temporary file unless they are few.
type scratch struct {
	memory []byte
	file   *os.File
	isGone bool // whether the file has lost its name, so that not even a kill leaves it behind
	size   int64
}

// inTempDir calls create for the temporary folder. It prefers /var/tmp, since /tmp often lives in memory.
func inTempDir[T any](create func(dir, pattern string) (T, error)) (T, error) {
	const pattern = "sluice-jobs-"
	if os.TempDir() == "/tmp" && os.Getenv("TMPDIR") == "" {
		if created, err := create("/var/tmp", pattern); err == nil {
			return created, nil
		}
	}
	created, err := create("", pattern)
	return created, explainTemp(err)
}

// CreateTemp makes a private temporary file where the copies of jobs files go.
func CreateTemp() (*os.File, error) { return inTempDir(os.CreateTemp) }

func explainTemp(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("a temporary copy cannot be written; set TMPDIR to a folder that has room: %w", err)
}

func (s *scratch) Write(p []byte) (n int, err error) {
	if s.file == nil && len(s.memory)+len(p) <= maxInMemoryBytes {
		s.memory = append(s.memory, p...)
		s.size += int64(len(p))
		return len(p), nil
	}
	if s.file == nil {
		if s.file, err = inTempDir(os.CreateTemp); err != nil {
			return 0, err
		}
		s.isGone = os.Remove(s.file.Name()) == nil // Windows keeps the name of an open file
		if _, err := s.file.Write(s.memory); err != nil {
			return 0, explainTemp(err)
		}
		s.memory = nil
	}
	n, err = s.file.Write(p)
	s.size += int64(n)
	return n, explainTemp(err)
}

func (s *scratch) ReadAt(p []byte, offset int64) (int, error) {
	if s.file == nil {
		return bytes.NewReader(s.memory).ReadAt(p, offset)
	}
	return s.file.ReadAt(p, offset)
}

func (s *scratch) Close() error {
	if s.file == nil {
		return nil
	}
	err := s.file.Close()
	if !s.isGone {
		err = errors.Join(err, os.Remove(s.file.Name()))
	}
	return err
}
