package orchestrator

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
)

const (
	// sampledHolders is how many of one prefix's holders a lookup considers. A system prompt may be on every worker.
	sampledHolders = 8
	namedHolders   = 2

	maxGuesses = 1 << 14 // about 2 MiB
	// guessTime is how long a worker may take to announce the labels of a job that it was sent.
	guessTime = 3 * wire.BeatInterval
)

// prefixes knows which workers hold the KV of which prefixes. It is only a hint: a wrong one costs the time to compute the prompt.
type prefixes struct {
	byLabel  map[uint64][]*worker
	byWorker map[*worker]*holding // of those that announce prefixes
	guesses  *simplelru.LRU[uint64, guess]
}

// holding is what one worker has announced.
type holding struct {
	kind   string
	seq    int64
	labels map[uint64]struct{}
}

// guess has the workers to which a prefix was last sent. It counts until they can have announced it, and for a worker that
// announces no prefixes, such as a custom stage, until it is replaced.
type guess struct {
	workers []*worker
	sentAt  time.Time
}

func newPrefixes() prefixes {
	guesses, _ := simplelru.NewLRU[uint64, guess](maxGuesses, nil) // fails only for a size below 1
	return prefixes{byLabel: map[uint64][]*worker{}, byWorker: map[*worker]*holding{}, guesses: guesses}
}

// hearPrefixes takes the news in a worker's announcement, which may be nil.
func (o *Orchestrator) hearPrefixes(w *worker, news *protocol.PrefixNews) {
	if news != nil && w.Version == protocol.Version && !o.router.prefixes.hear(w, news) {
		_ = o.send(w.Inbox, protocol.Frame{Kind: protocol.KindPrefixes}) // it is asked again
	}
}

// hear applies a worker's news, and reports whether all that it holds is known now.
func (p prefixes) hear(w *worker, news *protocol.PrefixNews) (isComplete bool) {
	h := p.byWorker[w]
	if h == nil || news.Whole {
		p.forget(w)
		h = &holding{labels: map[uint64]struct{}{}}
		p.byWorker[w] = h
	}
	h.kind = news.Kind
	for _, label := range news.Dropped {
		p.drop(w, label)
	}
	for _, label := range news.Added {
		if _, isKnown := h.labels[label]; !isKnown && len(h.labels) < protocol.MaxLabels {
			h.labels[label] = struct{}{}
			p.byLabel[label] = append(p.byLabel[label], w)
		}
	}
	if news.Whole || news.HasChanges() && news.Seq == h.seq+1 {
		h.seq = news.Seq
	}
	return news.Seq == h.seq
}

// forget drops all that a worker has announced.
func (p prefixes) forget(w *worker) {
	if h := p.byWorker[w]; h != nil {
		for label := range h.labels {
			p.drop(w, label)
		}
		delete(p.byWorker, w)
	}
}

func (p prefixes) drop(w *worker, label uint64) {
	holders := p.byLabel[label]
	i, last := slices.Index(holders, w), len(holders)-1
	if i < 0 {
		return
	}
	delete(p.byWorker[w].labels, label)
	holders[i], holders[last] = holders[last], nil
	p.byLabel[label] = holders[:last]
	if last == 0 {
		delete(p.byLabel, label)
	}
}

// appendSample appends some of the workers that have announced a label.
func (p prefixes) appendSample(workers []*worker, label uint64) []*worker {
	all := p.byLabel[label]
	if len(all) <= sampledHolders {
		return append(workers, all...)
	}
	start := rand.IntN(len(all))
	for i := range sampledHolders {
		workers = append(workers, all[(start+i)%len(all)])
	}
	return workers
}

func (p prefixes) appendGuessed(workers []*worker, label uint64) []*worker {
	g, _ := p.guesses.Peek(label)
	for _, w := range g.workers {
		if p.byWorker[w] == nil || time.Since(g.sentAt) < guessTime {
			workers = append(workers, w)
		}
	}
	return workers
}

// holders returns, for each stage, a few of the workers that hold the longest prefix of a prompt and may take jobs.
func (p prefixes) holders(hashes []prefixHash) (holders []*worker) {
	var covered []string // the stages that have a holder of a longer prefix
	isNeeded := func(r *replica) bool { return r.state() == "" && !slices.Contains(covered, r.Stage) }
	var found []*worker
	for _, h := range slices.Backward(hashes) {
		longer := len(holders)
		found = p.appendGuessed(p.appendSample(found[:0], h.hash), h.hash)
		for _, w := range found {
			if w.lost == "" && slices.ContainsFunc(w.replicas, isNeeded) && !slices.Contains(holders, w) {
				holders = append(holders, w)
			}
		}
		for _, w := range holders[longer:] {
			for _, r := range w.replicas {
				if isNeeded(r) {
					covered = append(covered, r.Stage)
				}
			}
		}
	}
	return holders
}

// note guesses that a route's workers will hold a prompt.
func (p prefixes) note(hashes []prefixHash, route []*replica) {
	if len(hashes) == 0 {
		return
	}
	g := guess{workers: make([]*worker, len(route)), sentAt: time.Now()}
	for position, r := range route {
		g.workers[position] = r.worker
	}
	for _, h := range hashes {
		if h.isLabel {
			p.guesses.Add(h.hash, g)
		}
	}
}

// hint returns what the first stage of a job is told of its prompt, or nil if that is too short to matter.
func (p prefixes) hint(hashes []prefixHash, first *replica) *protocol.PrefixHint {
	if len(hashes) == 0 {
		return nil
	}
	hint, held := &protocol.PrefixHint{}, len(hashes)-1
	for ; held >= 0; held-- {
		if hint.Holders = p.sources(hashes[held].hash, first); hint.Holders != nil {
			break
		}
	}
	for i, h := range hashes {
		if i == held {
			hint.Held = len(hint.Labels)
		}
		if h.isLabel || i == held {
			hint.Labels, hint.Ends = append(hint.Labels, h.hash), append(hint.Ends, h.endBytes)
		}
	}
	return hint
}

// sources returns the inboxes of workers from which a replica could fetch a prefix, those on its host first. They may be draining.
func (p prefixes) sources(label uint64, to *replica) (inboxes []string) {
	own := p.byWorker[to.worker]
	if own == nil || own.kind == "" || to.Part != "" {
		return nil
	}
	isPart := func(r *replica) bool { return r.Part != "" }
	var buffer [sampledHolders]*worker
	for _, w := range p.appendSample(buffer[:0], label) {
		switch {
		case w == to.worker || w.Fault != "" || p.byWorker[w].kind != own.kind || slices.ContainsFunc(w.replicas, isPart):
		case w.Host == to.worker.Host:
			inboxes = slices.Insert(inboxes, 0, w.Inbox)
		default:
			inboxes = append(inboxes, w.Inbox)
		}
	}
	return inboxes[:min(len(inboxes), namedHolders)]
}

// prefixHint is nil for a job that only goes through the encoder.
func (o *Orchestrator) prefixHint(a *attempt) *protocol.PrefixHint {
	n := &a.job.needs
	if n.firstPosition() >= len(a.route) {
		return nil
	}
	return o.router.prefixes.hint(n.prefixHashes, a.route[n.firstPosition()])
}
