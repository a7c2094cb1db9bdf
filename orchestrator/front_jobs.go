package orchestrator

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/caller"
	"github.com/sluice/sluice/internal/wire/footprint"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

const (
	// The buffer of one subscription may hold 1/unreadDivisor of the allowance.
	unreadDivisor = 4
	// headBytes is how much of a job is searched for its id in a flood. So little is read faster than messages arrive.
	headBytes = 8 << 10
)

var errFlood = client.ErrOverloaded.Withf(
	"large jobs come faster than they can be read, and there is no memory to hold them: try again later")

// readable returns a job's body, or only its head while the subscription's buffer is over its limit. Large jobs can arrive faster
// than they are scanned, and an outside NATS server does not slow their sender.
func (f *natsFront) readable(message *nats.Msg) []byte {
	_, limitBytes := f.allowance.Bytes()
	_, unreadBytes, _ := message.Sub.Pending() // zero once the subscription has ended
	if int64(unreadBytes) > limitBytes/unreadDivisor {
		return message.Data[:min(len(message.Data), headBytes)]
	}
	return message.Data
}

// handleJob handles a message on the jobs subject. It only claims the message's memory or refuses it, since whatever
// waits in NATS's own buffer meanwhile is outside the allowance.
func (f *natsFront) handleJob(message *nats.Msg) {
	claim, source := f.allowance.Claim(), intake.SourceOf(jobsRoute, message.Header)
	body, refusal := f.readable(message), errFlood
	if len(body) == len(message.Data) {
		refusal = claim.Bring(jobBytes + footprint.ToParse(body))
	}
	if refusal == nil && !f.addGoroutine() {
		refusal = errShutdown
	}
	if refusal != nil {
		claim.Release()
		result := f.refuse(source, client.Job{ID: parse.LeadingID(body)}, refusal)
		encoded, _ := wire.Marshal(result) // strings cannot fail
		_ = message.Respond(encoded)       // a warning for each would flood the log
		return
	}

	// Each job is admitted after the one before it, so that jobs keep their order.
	admitted := make(chan struct{})
	previous := *f.lastAdmitted.Swap(&admitted)
	go func() {
		wire.GrowStack()
		defer f.goroutines.Done()
		defer claim.Release()
		<-previous
		from := intake.Caller{Credential: intake.Credential("nats", caller.Of(message)), Claim: claim, Source: source}
		body := message.Data
		message.Data = nil // which Of needed; it would be held for as long as the job runs
		r, label, err := f.admitBody(body, from)
		close(admitted)
		f.answerJob(message.Reply, r, label, err)
	}()
}

func (f *natsFront) admitBody(body []byte, from intake.Caller) (r *request, label client.Job, err error) {
	job, err := parse.Job(body)
	r = newRequest(from, job.Stream)
	if err != nil {
		return r, job, err
	}
	label = client.Job{ID: job.ID, Batch: job.Batch, Metadata: job.Metadata}
	return r, label, f.admitJob(r, job)
}

// answerJob takes what admitBody returned, and sends the job's deltas and its result to a reply subject.
func (f *natsFront) answerJob(subject string, r *request, label client.Job, refusal error) {
	if refusal != nil {
		f.reply(subject, f.refuse(r.source, label, refusal))
		return
	}
	f.reply(subject, f.awaitJob(context.Background(), r, func(delta client.Delta) error {
		encoded, err := wire.Marshal(delta)
		if err != nil {
			return err
		}
		return wire.Publish(f.conn, subject, encoded)
	}))
}

func (f *natsFront) reply(subject string, result client.Result) {
	// Not f.ctx: a job that ends just before Close still gets its answer.
	encoded, err := f.store.encode(context.Background(), result, inDirectBucket)
	if err != nil {
		failure := protocol.Failure(result.ID, client.ErrOverloaded.Withf("%v", err))
		failure.Batch, failure.Metadata = result.Batch, result.Metadata
		encoded, _ = wire.Marshal(failure) // strings and valid JSON cannot fail
	}
	if err := wire.Publish(f.conn, subject, encoded); err != nil {
		f.config.Log.Warn("cannot send a result", "job", loggedID(result), "error", err)
	}
}
