// Package intake has what passes between an orchestrator and its fronts: requests, their callers, and their answers.
package intake

import (
	"context"
	"crypto/sha256"
	"encoding/hex"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
)

// Caller is whoever sent a request.
type Caller struct {
	// Credential is from the function of that name.
	Credential string
	// Claim has the request's memory. The front releases it when the answer is sent.
	Claim  *allowance.Claim
	Source metrics.Source
	// OnAdmit, if set, is called when the request is admitted. It must not block.
	OnAdmit func()
}

// Credential names a way in and a login, without giving away a secret in it.
func Credential(way, login string) string {
	sum := sha256.Sum256([]byte(way + " " + login))
	return hex.EncodeToString(sum[:16])
}

type callerKey struct{}

// WithCaller returns the context of a caller's request.
func WithCaller(ctx context.Context, caller Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

// CallerOf returns the zero Caller for a request from within the program.
func CallerOf(ctx context.Context) Caller {
	caller, _ := ctx.Value(callerKey{}).(Caller)
	return caller
}

// Interruption is the cause with which a front cancels a request's context, if it is not the caller who has given up.
type Interruption struct{ Cause *client.Error }

func (i Interruption) Error() string { return i.Cause.Error() }

// Request is jobs that are admitted together, take their turns as one, and fail as one.
type Request struct {
	// ID is that of the first job. The others have ID-1, ID-2 and so on.
	ID string
	// Prompts each make Choices jobs, whose seeds count up from the prompt's. Admission empties the list, so that a
	// request that waits holds each prompt once.
	Prompts []client.Job
	Choices int
	// KeptBytes is what the front still holds of the body after admission.
	KeptBytes int64
}

// Event is the next piece of one job's output, or with FinishReason its end.
type Event struct {
	Job          int
	Model        string
	Delta        client.Delta
	FinishReason string
	Warnings     []string // at the end
}

// Answer is a result whose log-probabilities are still packed. Those that were streamed are left out.
type Answer struct {
	client.Result
	Packed Logprobs
}
