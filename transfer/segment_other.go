//go:build !unix

package transfer

import "errors"

// Without shared memory, every stream goes by NATS.

func defaultSegmentDir() string                      { return "" }
func createSegment(_, _, _ string) (*segment, error) { return nil, errors.ErrUnsupported }
func openSegment(_, _, _ string) (*segment, error)   { return nil, errors.ErrUnsupported }
func removeIfAbandoned(string)                       {}
func (*segment) close()                              {}
