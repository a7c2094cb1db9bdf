package protocol

import (
	"errors"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
)

// Failure is the result of a job that ended with err. An error with no code becomes stage_failed.
func Failure(id string, err error) client.Result {
	return client.Result{Type: wire.TypeResult, ID: id, Error: AsError(err, client.ErrStageFailed)}
}

// AsError returns the client.Error in err's chain, or else err's text under the fallback's code.
func AsError(err error, fallback *client.Error) *client.Error {
	if coded, ok := errors.AsType[*client.Error](err); ok {
		return coded.Withf("%s", coded.Message)
	}
	return fallback.Withf("%v", err)
}

// Reply answers a request with data, or with err as a failure. An error that has no code gets the fallback's.
func Reply(data []byte, err error, fallback *client.Error) *nats.Msg {
	if err == nil {
		return &nats.Msg{Data: data}
	}
	cause := AsError(err, fallback)
	data, _ = wire.Marshal(map[string]*client.Error{"error": cause}) // strings cannot fail
	return &nats.Msg{Data: data, Header: nats.Header{wire.ErrorHeader: {cause.Code}}}
}
