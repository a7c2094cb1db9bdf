//go:build unix

package transfer

import (
	"bytes"
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func createSegment(dir, id, proof string) (*segment, error) {
	file, err := os.OpenFile(segmentPath(dir, id), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	s := &segment{file: file}
	err = errors.Join(unix.Flock(int(file.Fd()), unix.LOCK_EX), file.Truncate(segmentBytes), reserve(file, 0, proofBytes))
	if err == nil {
		s.memory, err = unix.Mmap(int(file.Fd()), 0, segmentBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	copy(s.memory, proof)
	return s, nil
}

func openSegment(dir, id, proof string) (*segment, error) {
	file, sizeBytes, err := openOwn(segmentPath(dir, id))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if sizeBytes != segmentBytes || proof == "" {
		return nil, errors.New("not a segment")
	}
	memory, err := unix.Mmap(int(file.Fd()), 0, segmentBytes, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	s := &segment{memory: memory}
	if !bytes.HasPrefix(memory, []byte(proof+"\x00")) {
		s.close()
		return nil, errors.New("not the sender's segment")
	}
	_ = os.Remove(file.Name()) // the sender removes it too
	return s, nil
}

// openOwn opens a plain file of this user. The folder is everyone's, so a name there may be a link or a pipe.
func openOwn(path string) (file *os.File, sizeBytes int64, err error) {
	file, err = os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, 0, err
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		file.Close()
		return nil, 0, errors.New("not a file of this user")
	}
	return file, info.Size(), nil
}

func (s *segment) close() {
	if s.memory != nil {
		_ = unix.Munmap(s.memory) // fails only for memory that is not mapped
	}
	if s.file != nil {
		_ = os.Remove(s.file.Name()) // usually the receiver has
		s.file.Close()
	}
}

// lockTime is far more than a sender needs between making a file and locking it. One that takes longer falls back on NATS.
const lockTime = 10 * time.Second

// removeIfAbandoned leaves a new and empty file, since its sender may be about to lock it.
func removeIfAbandoned(path string) {
	file, sizeBytes, err := openOwn(path)
	if err != nil {
		return
	}
	defer file.Close()
	info, err := file.Stat()
	isNew := sizeBytes == 0 && (err != nil || time.Since(info.ModTime()) < lockTime)
	if !isNew && unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
		_ = os.Remove(path) // another sweep may have been first
	}
}
