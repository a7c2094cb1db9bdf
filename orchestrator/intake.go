package orchestrator

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/caller"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

const (
	// unreadShare is the part of the allowance's size that may wait in the buffer of one subscription.
	unreadShare = 4
	// headBytes of a message can be looked at faster than any message arrives.
	headBytes = 8 << 10
)

var errFlood = client.ErrOverloaded.Withf("large jobs come faster than they can be read, and there is no memory to hold them: try again later")

// readable returns as much of a job as there is time to look at. Large ones can arrive faster than they are scanned,
// and an outside NATS server does not slow their sender.
func (o *Orchestrator) readable(message *nats.Msg) []byte {
	_, limitBytes := o.allowance.Bytes()
	_, unreadBytes, _ := message.Sub.Pending() // zero once the subscription has ended
	if int64(unreadBytes) > limitBytes/unreadShare {
		return message.Data[:min(len(message.Data), headBytes)]
	}
	return message.Data
}

// takeJob handles a message on the jobs subject. It only claims the message's memory or refuses it, since whatever
// waits in NATS's own buffer meanwhile is outside the allowance.
func (o *Orchestrator) takeJob(message *nats.Msg) {
	claim := o.allowance.Claim()
	body, refusal := o.readable(message), errFlood
	if len(body) == len(message.Data) {
		refusal = claim.Bring(jobBytes + intake.ParseBytes(body))
	}
	if refusal == nil && !o.hold() {
		refusal = errShutdown
	}
	if refusal != nil {
		claim.Release()
		_ = emitJSON(message.Respond, o.refuse(parse.LeadingID(body), refusal)) // a caller that is gone needs no answer
		return
	}

	// Each job is admitted after the one before it, so that jobs keep their order.
	admitted := make(chan struct{})
	previous := *o.lastAdmitted.Swap(&admitted)
	go func() {
		defer o.goroutines.Done()
		defer claim.Release()
		<-previous
		r, id, err := o.admitMessage(message, intake.Caller{Credential: intake.Credential("nats", caller.Of(message)), Claim: claim})
		close(admitted)
		if err != nil {
			o.reply(message, o.refuse(id, err))
			return
		}
		o.reply(message, o.followJob(context.Background(), r, func(delta Delta) error { return emitJSON(message.Respond, delta) }))
	}()
}

// admitMessage takes the job out of the message, which is then only good for replies.
func (o *Orchestrator) admitMessage(message *nats.Msg, from intake.Caller) (r *request, id string, err error) {
	job, err := parse.Job(message.Data)
	message.Data = nil
	if err != nil {
		return nil, job.ID, err
	}
	r = newRequest(from, job.Stream)
	return r, job.ID, o.admitJob(r, job)
}

func (o *Orchestrator) reply(message *nats.Msg, result Result) {
	// Not o.ctx: a job that ends just before Close still gets its answer.
	encoded, err := o.encode(context.Background(), result, shelfDirect)
	if err != nil {
		encoded, _ = wire.Marshal(client.Failure(result.ID, client.ErrOverloaded.Withf("%v", err))) // strings cannot fail
	}
	if err := message.Respond(encoded); err != nil {
		o.config.Log.Warn("cannot send a result", "job", result.ID, "error", err)
	}
}
