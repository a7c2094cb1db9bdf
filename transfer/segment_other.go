//go:build !unix

package transfer

import (
	"errors"
	"os"
)

// Without shared memory, every transfer goes by NATS.

func defaultSegmentDir() string                      { return "" }
func createSegment(_, _, _ string) (*segment, error) { return nil, errors.ErrUnsupported }
func openSegment(_, _, _ string) (*segment, error)   { return nil, errors.ErrUnsupported }
func reserve(*os.File, int64, int64) error           { return errors.ErrUnsupported }
func removeIfAbandoned(string)                       {}
func (*segment) close()                              {}
