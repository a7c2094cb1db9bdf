package stages

import (
	"context"

	"github.com/sluice/sluice/internal/peercache"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// sharePrefixes joins the worker's prefix cache, if it has one, to those of its peers.
func (w *Worker) sharePrefixes() (err error) {
	if w.config.Prefixes != nil {
		w.peers, err = peercache.Start(w.conn, peercache.Config{
			Member: *w.config.Prefixes, Prefix: w.prefix, Inbox: w.inbox, Replica: w.config.Replica,
			Transfers: w.transfers, Announce: w.announce, Log: w.config.Log,
		})
	}
	return err
}

func (w *Worker) prefixNews() *protocol.PrefixNews {
	if w.peers == nil {
		return nil
	}
	return w.peers.News()
}

// repeatPrefixes puts the whole list in the next announcement.
func (w *Worker) repeatPrefixes() {
	if w.peers != nil {
		w.peers.RepeatAll()
	}
}

// passOnPrefixes begins to give the worker's conversations to its peers. Call finish when the last job has ended.
func (w *Worker) passOnPrefixes(ctx context.Context) (finish func()) {
	if w.peers == nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	stopWatching := context.AfterFunc(w.ctx, cancel)
	jobsDone, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		w.peers.Drain(ctx, jobsDone)
	}()
	return func() {
		close(jobsDone)
		<-done
		stopWatching()
		cancel()
	}
}

// HoldPrefix has the worker announce that it holds the job's prompt, in the pages with these keys. Like FetchPrefix it is for the
// built-in stages, and does nothing without [Config].Prefixes.
func (t *Task) HoldPrefix(keys func() []peercache.Key) {
	if t.worker.peers != nil && t.task.Prefixes != nil {
		t.worker.peers.Hold(t.attemptCtx, t.task.Prefixes, keys())
	}
}

// FetchPrefix is HoldPrefix for a prompt that is yet to be computed. It takes what it can of that from the workers that hold it,
// and reports their edges.
func (t *Task) FetchPrefix(prompt peercache.Prompt) {
	if t.worker.peers == nil || t.task.Prefixes == nil {
		return
	}
	for _, f := range t.worker.peers.Fill(t.attemptCtx, t.task.Prefixes, prompt) {
		fetch := protocol.PrefixFetch{
			TransferEnd: *t.transferEnd(f.Timing), Replica: f.Replica, Tokens: f.Tokens, HolderBusyNS: int64(f.HolderBusy),
		}
		fetch.FirstNS = t.worker.clock.At(f.Start)
		t.mu.Lock()
		t.account.report.Fetches = append(t.account.report.Fetches, fetch)
		t.mu.Unlock()
	}
}
