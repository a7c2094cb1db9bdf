package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/wire"
)

var errUploadLost = ErrShutdown.Withf("a piece of the job was not answered: send the job again")

// encode returns a valid job in JSON, unless it is too large.
func (j *Job) encode() ([]byte, error) {
	body, err := wire.Marshal(j)
	if err == nil && len(body) > wire.MaxJobBytes {
		err = ErrContextExceeded.Withf("%s", wire.TooLargeMessage(len(body)))
	}
	return body, err
}

// upload sends all pieces of a job but the last, which it returns for the caller to send. That one is answered as the whole job
// would be.
func (c *Client) upload(ctx context.Context, body []byte, queued bool) (last *nats.Msg, err error) {
	id := wire.NewID() + wire.NewID()
	for offset := 0; ; offset += wire.JobPieceBytes {
		end := min(offset+wire.JobPieceBytes, len(body))
		piece := &nats.Msg{Subject: c.prefix.Jobs(), Data: body[offset:end], Header: nats.Header{
			wire.UploadHeader: {id}, wire.SizeHeader: {strconv.Itoa(len(body))}, wire.OffsetHeader: {strconv.Itoa(offset)},
			wire.QueueHeader: {strconv.FormatBool(queued)},
		}}
		maps.Copy(piece.Header, wire.TraceOf(ctx).Header())
		if end == len(body) {
			return piece, nil
		}
		reply, err := c.sendPiece(ctx, piece)
		if err != nil {
			return nil, err
		}
		if string(reply) != wire.UploadAck {
			return nil, refusalIn(reply)
		}
	}
}

// sendPiece returns the answer to a piece.
func (c *Client) sendPiece(ctx context.Context, piece *nats.Msg) ([]byte, error) {
	if err := c.pieces.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.pieces.Release(1)
	bounded, cancel := context.WithTimeout(ctx, wire.UploadSilence)
	defer cancel()
	reply, err := c.conn.RequestMsgWithContext(bounded, piece)
	switch {
	case err == nil:
		return reply.Data, nil
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case errors.Is(err, context.DeadlineExceeded):
		return nil, errUploadLost
	}
	return nil, explain(piece.Subject, err)
}

// refusalIn returns the error of a reply that ends an upload.
func refusalIn(reply []byte) error {
	var refusal Result
	if json.Unmarshal(reply, &refusal) != nil || refusal.Error == nil {
		return fmt.Errorf("the answer to a piece of the job is unreadable: %s", wire.Clip(string(reply), 80))
	}
	return refusal.Error
}
