package history

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/wire/jserror"
	"github.com/sluice/sluice/metrics"
)

// searchTimeout bounds the reading of the stream. A search then answers with what it has.
const searchTimeout = 6 * time.Second

// AskPeers returns what the other orchestrators' Unsaved gave for a query.
type AskPeers func(context.Context, Query) ([][]byte, error)

// Search returns the jobs of all orchestrators that a valid query selects, and why some may be missing.
func (h *History) Search(ctx context.Context, q Query, ask AskPeers) (jobs []*metrics.Explanation, warnings []string, err error) {
	select {
	case h.searching <- struct{}{}:
		defer func() { <-h.searching }()
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
	// Pages move from memory to the stream, so reading them in that order misses none.
	s, fault := h.searchMemory(q)
	answers, err := ask(ctx, q)
	if err != nil && ctx.Err() == nil {
		warnings = append(warnings, "cannot ask the other orchestrators for their last jobs: "+err.Error())
	}
	unreadable := 0
	for _, answer := range answers {
		if s.offer(answer) != nil {
			unreadable++
		}
	}
	skipped, err := h.searchStream(ctx, s)
	switch {
	case jserror.IsDisabled(err):
		warnings = append(warnings, "NATS has no JetStream, so each orchestrator has only the last hours, and only until it stops")
	case err != nil:
		warnings = append(warnings, "cannot read all of the stored history: "+err.Error())
	case fault != nil:
		warnings = append(warnings, "the newest jobs are only in memory, since they cannot be stored: "+fault.Error())
	}
	if unreadable += skipped; unreadable > 0 {
		warnings = append(warnings, fmt.Sprintf("skipped pages of the history that are damaged, or of a later version: %d", unreadable))
	}
	return s.entries, warnings, ctx.Err()
}

// Unsaved answers another orchestrator's search with the jobs that the stream does not have yet.
func (h *History) Unsaved(q Query) ([]byte, error) {
	s, _ := h.searchMemory(q)
	p, err := newPage("", s.entries)
	if err != nil {
		return nil, err
	}
	return p.data, nil
}

func (h *History) searchMemory(q Query) (s *selection, fault error) {
	h.seal()
	pages, fault := h.pending()
	s = newSelection(q)
	for _, p := range s.worthReading(pages) {
		if s.isBeyond(p) {
			break
		}
		_ = s.offer(p.data) // this process has encoded it
	}
	return s, fault
}

func (h *History) searchStream(ctx context.Context, s *selection) (unreadable int, err error) {
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	pages, listErr := h.stream.list(ctx)
	var readable []*page
	for _, p := range pages {
		if p.Version == formatVersion {
			readable = append(readable, p)
		}
	}
	unreadable = len(pages) - len(readable)
	for _, p := range s.worthReading(readable) {
		if s.isBeyond(p) {
			break
		}
		data, err := h.stream.get(ctx, p.name)
		if err != nil {
			return unreadable, err
		}
		if data != nil && s.offer(data) != nil {
			unreadable++
		}
	}
	return unreadable, listErr
}
