package protocol

import (
	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
)

// Reply answers a request with data, or with err as a failure. An error that has no code gets the fallback's.
func Reply(data []byte, err error, fallback *client.Error) *nats.Msg {
	if err == nil {
		return &nats.Msg{Data: data}
	}
	cause := client.AsError(err, fallback)
	data, _ = wire.Marshal(map[string]*client.Error{"error": cause}) // strings cannot fail
	return &nats.Msg{Data: data, Header: nats.Header{wire.ErrorHeader: {cause.Code}}}
}
