package orchestrator

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire/protocol"
)

func prefixWorker(name string, stages ...string) *worker {
	w := &worker{}
	w.Version, w.Inbox = protocol.Version, name
	for _, stage := range stages {
		w.replicas = append(w.replicas, &replica{worker: w, StageState: protocol.StageState{Stage: stage}})
	}
	return w
}

func chatHashes(salt string, contents ...string) []prefixHash {
	job := &client.Job{CacheSalt: salt}
	for _, content := range contents {
		job.Messages = append(job.Messages, client.Message{Content: content})
	}
	return hashPrefixes(job, "")
}

// announceChats has a worker announce the labels of some prompts, and no others.
func announceChats(p prefixes, w *worker, chats ...[]prefixHash) {
	news := &protocol.PrefixNews{Kind: "a", Whole: true}
	for _, hashes := range chats {
		news.Added = append(news.Added, newPrefixes().hint(hashes, w.replicas[0]).Labels...)
	}
	p.hear(w, news)
}

func inboxesOf(workers []*worker) (names string) {
	for _, w := range workers {
		names += w.Inbox
	}
	return names
}

func TestAConversationFollowsItsLongestHeldPrefix(t *testing.T) {
	system := strings.Repeat("x", 5000)
	long := slices.Concat([]string{system}, slices.Repeat([]string{"turn"}, 200))
	p := newPrefixes()
	announceChats(p, prefixWorker("a", "p"), chatHashes("", system, "first"))
	announceChats(p, prefixWorker("b", "p"), chatHashes("", long...))
	for name, test := range map[string]struct {
		hashes []prefixHash
		want   string
	}{
		"the next turn":          {chatHashes("", system, "first", "answer", "more"), "a"},
		"a late turn":            {chatHashes("", append(slices.Clone(long), "answer", "more")...), "b"},
		"another last message":   {chatHashes("", append(slices.Clone(long[:200]), "other")...), "b"},
		"part of the first":      {chatHashes("", system[:600]+"y"), "ab"},
		"a long chat of its own": {chatHashes("", slices.Concat([]string{system, "other"}, long[1:])...), "ab"},
		"another salt":           {chatHashes("salt", system, "first"), ""},
		"other tools":            {hashPrefixes(&client.Job{Tools: []byte("[1]"), Messages: []client.Message{{Content: system}}}, ""), ""},
		"another credential":     {hashPrefixes(&client.Job{Messages: []client.Message{{Content: system}}}, "c"), ""},
		"a short prompt":         {chatHashes("", "short"), ""},
	} {
		if got := inboxesOf(p.holders(test.hashes)); got != test.want {
			t.Errorf("%s is held by %q, want %q", name, got, test.want)
		}
	}
}

func TestEachStageHasItsOwnHolders(t *testing.T) {
	system, p := strings.Repeat("x", 5000), newPrefixes()
	chat, draining := chatHashes("", system, "first"), prefixWorker("x", "p")
	draining.Draining = true
	announceChats(p, draining, chat)
	announceChats(p, prefixWorker("d", "d"), chat)
	announceChats(p, prefixWorker("p", "p"), chatHashes("", system[:1024]))
	announceChats(p, prefixWorker("q", "p", "d"), chatHashes("", system[:256]))
	if got := inboxesOf(p.holders(chat)); got != "dp" {
		t.Errorf("the holders are %q", got)
	}
}

func TestALookupInALargeFleetGivesFewHoldersAndInTimeAll(t *testing.T) {
	p, chat, seen := newPrefixes(), chatHashes("", strings.Repeat("x", 5000)), map[*worker]bool{}
	for i := range 100 {
		announceChats(p, prefixWorker(fmt.Sprint(i), "p"), chat)
	}
	for range 1000 {
		holders := p.holders(chat)
		if len(holders) != sampledHolders {
			t.Fatalf("%d holders", len(holders))
		}
		for _, w := range holders {
			seen[w] = true
		}
	}
	for w := range seen {
		p.forget(w)
	}
	if len(p.byLabel)+len(p.byWorker) != 0 {
		t.Errorf("of 100 workers, %d were given, and %d labels are left without them", len(seen), len(p.byLabel))
	}
}

func TestNewsOfPrefixes(t *testing.T) {
	type labels = protocol.Labels
	p, w := newPrefixes(), prefixWorker("a", "p")
	for i, step := range []struct {
		news       protocol.PrefixNews
		isComplete bool
		want       labels
	}{
		{protocol.PrefixNews{Seq: 4}, false, nil}, // the worker is older than the orchestrator
		{protocol.PrefixNews{Seq: 4, Whole: true, Added: labels{1, 2}}, true, labels{1, 2}},
		{protocol.PrefixNews{Seq: 4}, true, labels{1, 2}},
		{protocol.PrefixNews{Seq: 5, Added: labels{2, 3}, Dropped: labels{1, 9}}, true, labels{2, 3}},
		{protocol.PrefixNews{Seq: 6}, false, labels{2, 3}},
		{protocol.PrefixNews{Seq: 7, Added: labels{4}}, false, labels{2, 3, 4}},
		{protocol.PrefixNews{Seq: 7}, false, labels{2, 3, 4}},
		{protocol.PrefixNews{Seq: 7, Whole: true, Added: labels{4}}, true, labels{4}},
	} {
		isComplete := p.hear(w, &step.news)
		var got labels
		for label := range uint64(10) {
			if len(p.holders([]prefixHash{{hash: label}})) == 1 {
				got = append(got, label)
			}
		}
		if isComplete != step.isComplete || !slices.Equal(got, step.want) {
			t.Errorf("after news %d the worker holds %v, and complete is %v", i, got, isComplete)
		}
	}
	for label := range uint64(2 * protocol.MaxLabels) {
		p.hear(w, &protocol.PrefixNews{Added: labels{label}})
	}
	if len(p.byLabel) != protocol.MaxLabels {
		t.Errorf("one worker has %d labels", len(p.byLabel))
	}
}

func TestAGuessLastsUntilItsWorkerCouldHaveAnnounced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, chat := newPrefixes(), chatHashes("", strings.Repeat("x", 300))
		announcing, custom := prefixWorker("a", "p"), prefixWorker("c", "d")
		announceChats(p, announcing)
		p.note(chat, []*replica{announcing.replicas[0], custom.replicas[0]})
		before := inboxesOf(p.holders(chat))
		time.Sleep(guessTime)
		if after := inboxesOf(p.holders(chat)); before != "ac" || after != "c" {
			t.Errorf("the holders are %q, and then %q", before, after)
		}
	})
}

func TestAHintNamesHoldersWithTheSameKV(t *testing.T) {
	system, p := strings.Repeat("x", 600), newPrefixes()
	first, next := chatHashes("", system, "first"), chatHashes("", system, "first", "answer", "more")
	chosen := prefixWorker("chosen", "p")
	announceChats(p, chosen, next)
	for name, change := range map[string]func(*worker){
		"far":      func(w *worker) { w.Host = "far" },
		"draining": func(w *worker) { w.Draining = true },
		"release":  func(w *worker) { p.hear(w, &protocol.PrefixNews{Kind: "b"}) },
		"custom":   func(w *worker) { p.hear(w, &protocol.PrefixNews{}) },
		"split":    func(w *worker) { w.replicas[0].Part = "ring" },
		"failed":   func(w *worker) { w.Fault = "no disk" },
	} {
		w := prefixWorker(name, "p")
		announceChats(p, w, first)
		change(w)
	}
	hint := p.hint(next, chosen.replicas[0])
	if !slices.Equal(hint.Holders, []string{"draining", "far"}) || !slices.Equal(hint.Ends, []int{256, 512, 605, 611, 615}) ||
		hint.Ends[hint.Held] != 605 {
		t.Errorf("the hint is %+v", hint)
	}
}
