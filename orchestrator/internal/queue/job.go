package queue

import (
	"fmt"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/parse"
)

const maxMessageBytes = 1 << 20

// queued is one message of the queue, parsed.
type queued struct {
	key      wire.Key
	job      client.Job // has the key's id and batch
	stub     *stub      // if the job is in pieces; job then lacks what they hold
	invalid  error      // why the job cannot run
	receipt  wire.Receipt
	checksum uint32 // of the message
	demand   demand
}

func readJob(sequence uint64, body []byte) queued {
	j := queued{key: keyOf(sequence, body), stub: readStub(body), checksum: wire.Checksum(body)}
	j.demand = demandIn(body, j.stub)
	j.receipt.Sequence = sequence
	if j.stub == nil {
		j.job, j.invalid = parseWhole(body)
	}
	switch {
	case j.stub != nil:
		j.receipt.JobHash = j.stub.Pieces.JobHash
	case j.invalid != nil:
		j.receipt.JobHash = wire.HashBytes(body)
	default:
		j.receipt.JobHash = j.job.Hash()
	}
	j.job.ID, j.job.Batch, j.job.Stream, j.job.StreamStats = j.key.ID(), j.key.Batch(), false, false
	return j
}

// parseWhole refuses a job that only a raised max_payload lets through, since no claim covers the parsing of a message.
func parseWhole(body []byte) (client.Job, error) {
	if len(body) > maxMessageBytes {
		return client.Job{}, client.ErrInvalidJob.Withf("the job has %d bytes: queue one of over %d in pieces", len(body), maxMessageBytes)
	}
	return parse.Job(body)
}

// keyOf returns the key under which a message's result is stored.
func keyOf(sequence uint64, body []byte) wire.Key {
	label := parse.Label(body)
	if label.ID == "" {
		label.ID = fmt.Sprintf("q-%d", sequence)
	}
	return wire.KeyOf(label.Batch, label.ID)
}
