// Package jserror tells JetStream's errors apart.
package jserror

import (
	"errors"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// The codes that nats.go has no name for.
const (
	DiskFull         jetstream.ErrorCode = 10023
	CannotReserve    jetstream.ErrorCode = 10047 // the server cannot promise a stream its size
	NotClustered     jetstream.ErrorCode = 10074 // so a stream can have only one replica
	StreamFull       jetstream.ErrorCode = 10077
	WrongLastInGroup jetstream.ErrorCode = 10164 // a cluster's form of a failed compare-and-set
	TooManyRequests  jetstream.ErrorCode = 10167 // messages come faster than the disk takes them
)

// Is reports whether err has one of the codes.
func Is(err error, codes ...jetstream.ErrorCode) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && slices.Contains(codes, api.ErrorCode)
}

// IsDisabled reports whether err says that the server or the account has no JetStream.
func IsDisabled(err error) bool {
	return errors.Is(err, nats.ErrNoResponders) ||
		Is(err, jetstream.JSErrCodeJetStreamNotEnabled, jetstream.JSErrCodeJetStreamNotEnabledForAccount)
}
