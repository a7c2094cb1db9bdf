package resize

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/internal/wire/wait"
)

const (
	// Nobody knows how many workers there are. So a roll call takes answers for rollCallTime, and waits up to answerTimeout for
	// the one that it is meant for.
	rollCallTime, answerTimeout = 500 * time.Millisecond, 5 * time.Second
	maxWorkers                  = 4096
	pingInterval                = 2 * time.Second
)

// ErrNoWorkers says that nobody answers the roll call, as also happens to a submitter in an account of its own.
var ErrNoWorkers = errors.New("no worker answers")

// Find returns the worker that a replica of the stats runs in, or without a name the only one with a model.
func Find(ctx context.Context, conn *nats.Conn, prefix wire.Prefix, replica string) (Worker, error) {
	isMeant := func(w Worker) bool { return w.Replica == replica || w.hasModelReplica(replica) }
	if replica == "" {
		isMeant = func(w Worker) bool { return w.Division != nil || w.State == Loading }
	}
	all, err := rollCall(ctx, conn, prefix, isMeant)
	if err != nil {
		return Worker{}, err
	}
	meant := slices.DeleteFunc(slices.Clone(all), func(w Worker) bool { return !isMeant(w) })
	switch {
	case len(meant) == 1:
		return meant[0], nil
	case len(all) == 0:
		return Worker{}, ErrNoWorkers
	case replica == "" && len(meant) == 0:
		return Worker{}, fmt.Errorf("no worker has a model in memory: there are only %s", list(all))
	case replica == "":
		return Worker{}, fmt.Errorf("%d workers have a model, so name one: %s", len(meant), list(meant))
	case len(meant) == 0:
		return Worker{}, fmt.Errorf("no worker has the name %q: there are %s", replica, list(all))
	}
	return Worker{}, fmt.Errorf("%d workers have the name %q: give each its own with --replica", len(meant), replica)
}

// hasModelReplica reports whether name is PROCESS/MODEL for this process.
func (w Worker) hasModelReplica(name string) bool {
	for i, m := range cmp.Or(w.Division, &Division{}).Models {
		if name == protocol.NameModelWorker(w.Replica, m.Name, i) {
			return true
		}
	}
	return false
}

func list(workers []Worker) string {
	var names []string
	for _, w := range workers {
		var about []string
		for _, m := range cmp.Or(w.Division, &Division{}).Models {
			about = append(about, strings.TrimSuffix(m.Name+" layers "+m.Layers, " layers "))
		}
		if w.State != Ready {
			about = append(about, w.State)
		}
		names = append(names, fmt.Sprintf("%s (%s)", w.Replica, cmp.Or(strings.Join(about, ", "), "no model in memory")))
	}
	return strings.Join(names, ", ")
}

func rollCall(ctx context.Context, conn *nats.Conn, prefix wire.Prefix, isMeant func(Worker) bool) (workers []Worker, _ error) {
	answers, err := conn.SubscribeSync(conn.NewInbox())
	if err != nil {
		return nil, err
	}
	defer answers.Unsubscribe() //nolint:errcheck // fails only on a closed connection
	if err := conn.PublishRequest(rollCallSubject(prefix), answers.Subject, nil); err != nil {
		return nil, err
	}
	soon, cancelSoon := context.WithTimeout(ctx, rollCallTime)
	defer cancelSoon()
	until, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	for len(workers) < maxWorkers {
		message, err := answers.NextMsgWithContext(until)
		if errors.Is(err, nats.ErrNoResponders) || until.Err() != nil && message == nil {
			break
		}
		if err != nil {
			return nil, err
		}
		var w Worker
		if json.Unmarshal(message.Data, &w) == nil && wire.ValidID(w.ID) {
			workers = append(workers, w)
			if isMeant(w) {
				until = soon
			}
		}
	}
	slices.SortFunc(workers, func(a, b Worker) int { return cmp.Compare(a.Replica, b.Replica) })
	return workers, context.Cause(ctx)
}

// Order has a worker from Find resize itself, and waits for as long as that worker answers. token may be empty.
func Order(ctx context.Context, conn *nats.Conn, prefix wire.Prefix, w Worker, token string, change Change) (Result, error) {
	request := nats.NewMsg(orderSubject(prefix, w.ID))
	request.Data, _ = json.Marshal(order{w.Replica, w.Challenge, change}) // the flags give no NaN
	if token != "" {
		request.Header.Set(signatureHeader, hex.EncodeToString(sign(token, request.Data)))
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() { stop(watch(ctx, conn, request.Subject)) }()
	reply, err := conn.RequestMsgWithContext(ctx, request)
	if err != nil {
		err = cmp.Or(context.Cause(ctx), err)
		return Result{}, fmt.Errorf("%s gives no answer, so the resize may or may not have happened: %w", w.Replica, err)
	}
	var a answer
	if err := json.Unmarshal(reply.Data, &a); err != nil || a.Result == nil {
		return Result{}, fmt.Errorf("%s was not resized: %s", w.Replica, cmp.Or(a.Refusal, "its answer is unreadable"))
	}
	return *a.Result, nil
}

// watch returns when ctx ends, or the worker no longer answers.
func watch(ctx context.Context, conn *nats.Conn, subject string) error {
	for wait.Sleep(ctx, pingInterval) == nil {
		soon, cancel := context.WithTimeout(ctx, answerTimeout)
		_, err := conn.RequestWithContext(soon, subject, nil)
		cancel()
		if err != nil {
			return err
		}
	}
	return nil
}
