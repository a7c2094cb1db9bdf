package history

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/internal/test/heap"
	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
)

// connect returns a connection to a server that has JetStream if dataDir is not empty.
func connect(t testing.TB, dataDir string) *nats.Conn {
	return brokertest.Connect(t, brokertest.Start(t, broker.Config{DataDir: dataDir}))
}

func open(conn *nats.Conn) *History {
	return New(conn, Config{Replicas: func(context.Context) int { return 1 }, Log: slog.New(slog.DiscardHandler)})
}

// add adds a job that has a ledger and nothing else.
func add(h *History, id, code string, totalMS float64, ended time.Time) {
	r := metrics.Request{ID: id, ErrorCode: code, Admitted: ended.Add(-time.Duration(totalMS) * time.Millisecond)}
	r.Finish(time.Duration(totalMS)*time.Millisecond, metrics.Ledger{})
	h.Add(r, ended)
}

// usualRecord is like that of a chat, with figures that compress as badly.
func usualRecord(random *rand.Rand, ended time.Time) metrics.Request {
	ms := func() float64 { return float64(random.IntN(1e9)) / 1e6 }
	r := metrics.Request{
		ID: "chatcmpl-" + wire.NewID(), Model: "ibm-granite/granite-3.1-1b-a400m-instruct", Admitted: ended.Add(-9 * time.Second),
		Source: metrics.Source{Route: "POST /v1/chat/completions", RequestID: "req_" + wire.NewID()},
	}
	ledger := metrics.Ledger{"queue": ms(), "preprocess": ms(), "transfer": ms(), "expert_wait": ms(), "batch_wait": ms()}
	for id, name := range []string{"prefill", "decode", "postprocess"} {
		r.AddStage(metrics.Stage{
			ID: id, Name: name, Replica: "host-1", TokensIn: 60, TokensOut: 40, StartMS: ms(), GenMS: ms(), InputWaitMS: ms(),
			PostprocessMS: ms(), FirstOutputMS: ms(), OutputUnits: 40, GapsMS: []float64{ms(), ms()},
		}, &metrics.Experts{Hits: 1000, WaitMS: ms()}, nil)
		ledger[name] = ms()
	}
	r.AddEdge(metrics.Edge{ToStage: 1, Transport: "local", SizeBytes: 1 << 20, TxMS: ms(), InFlightMS: ms(), RxMS: ms()})
	r.Stats.Attempts = []metrics.Attempt{{StartMS: ms(), EndMS: ms()}}
	r.Finish(time.Duration(ledger.TotalMS()*1e6), ledger)
	return r
}

func alone(context.Context, Query) ([][]byte, error) { return nil, nil }

func search(t rapid.TB, h *History, q Query) (ids []string, warnings string) {
	t.Helper()
	jobs, notes, err := h.Search(context.Background(), q, alone)
	if err != nil {
		t.Fatal(err)
	}
	for _, job := range jobs {
		ids = append(ids, job.ID)
	}
	return ids, strings.Join(notes, "; ")
}

func list(q metrics.HistoryQuery) Query { return Query{HistoryQuery: q} }

func TestEachKindKeepsItsSlowest(t *testing.T) {
	t.Parallel()
	property.Check(t, func(t *rapid.T) {
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		var jobs []*entry
		byKind := map[string][]*entry{}
		for kind, count := range rapid.SliceOfN(rapid.IntRange(1, 150), 1, 80).Draw(t, "jobs of each kind") {
			scale := 1 + random.IntN(1000)
			for range count {
				e := &entry{}
				e.ID, e.ErrorCode, e.Stats.E2E.TotalMS = fmt.Sprintf("%05d", len(jobs)), fmt.Sprint(kind), float64(random.IntN(scale))
				jobs, byKind[e.ErrorCode] = append(jobs, e), append(byKind[e.ErrorCode], e)
			}
		}
		if rapid.Bool().Draw(t, "mixed") {
			random.Shuffle(len(jobs), func(i, j int) { jobs[i], jobs[j] = jobs[j], jobs[i] })
		}
		var p period
		var saved []*entry
		for i, e := range jobs {
			if p.add(e); p.hasChanged && (i%7 == 0 || i == len(jobs)-1) {
				saved, p.hasChanged = p.entries(), false
			}
		}
		if len(saved) != min(len(jobs), 64) {
			t.Fatalf("%d of %d jobs are kept", len(saved), len(jobs))
		}
		slower := func(a, b *entry) int { return cmp.Compare(b.Stats.E2E.TotalMS, a.Stats.E2E.TotalMS) }
		slices.SortStableFunc(jobs, slower)
		if !slices.Contains(saved, jobs[0]) && !slices.ContainsFunc(saved, func(e *entry) bool { return slower(e, jobs[0]) == 0 }) {
			t.Fatalf("the slowest job is lost")
		}
		for kind, all := range byKind {
			kept := slices.DeleteFunc(slices.Clone(saved), func(e *entry) bool { return e.ErrorCode != kind })
			slices.SortFunc(all, slower)
			slices.SortFunc(kept, slower)
			for rank := range min(len(all), 64/len(byKind)) {
				if rank >= len(kept) || slower(all[rank], kept[rank]) != 0 {
					t.Fatalf("of %d kinds, kind %s has lost its job of rank %d", len(byKind), kind, rank)
				}
			}
		}
	})
}

// No page overflows here, so a search must give what a plain filter and sort of all jobs does.
func TestSearchAgreesWithAPlainFilter(t *testing.T) {
	t.Parallel()
	conn, start := connect(t, t.TempDir()), time.Now().Add(-24*time.Hour)
	type job struct {
		id, code      string
		total, minute int
	}
	var jobs []job
	random, writers := rand.New(rand.NewPCG(1, 2)), []*History{open(conn), open(conn)}
	for minute := range 150 {
		j := job{fmt.Sprintf("Job%03d", minute), []string{"", "", "deadline", "context_exceeded"}[random.IntN(4)], random.IntN(30), minute}
		jobs = append(jobs, j)
		add(writers[random.IntN(2)], j.id, j.code, float64(j.total*60_000), start.Add(time.Duration(minute)*time.Minute))
		if minute == 100 {
			writers[0].Close() // and its later jobs are only in its memory
		}
	}
	writers[1].Close()
	searches := []string{"", "jOB1", "DEAD", `"`, "é", "dead  job1", "job0 job1", "context_length_exceeded", "b0 LENGTH"}
	property.Check(t, func(t *rapid.T) {
		since, length := rapid.IntRange(-40, 160).Draw(t, "since"), rapid.IntRange(0, 200).Draw(t, "length")
		q := metrics.HistoryQuery{
			Order: rapid.SampledFrom([]string{"recent", "slowest"}).Draw(t, "order"), Failed: rapid.Bool().Draw(t, "failed"),
			Search: rapid.SampledFrom(searches).Draw(t, "search"), Limit: rapid.IntRange(1, 40).Draw(t, "limit"),
			Since: start.Add(time.Duration(since) * time.Minute), Until: start.Add(time.Duration(since+length) * time.Minute),
		}
		selected := slices.DeleteFunc(slices.Clone(jobs), func(j job) bool {
			text := strings.ToUpper(j.id + " " + j.code + " " + strings.Replace(j.code, "_", "_length_", 1))
			return q.Failed && j.code == "" || j.minute < since || j.minute-j.total > since+length ||
				slices.ContainsFunc(strings.Fields(strings.ToUpper(q.Search)), func(word string) bool { return !strings.Contains(text, word) })
		})
		slices.Reverse(selected)
		if q.Order == "slowest" {
			slices.SortStableFunc(selected, func(a, b job) int { return b.total - a.total })
		}
		var want []string
		for _, j := range selected[:min(len(selected), q.Limit)] {
			want = append(want, j.id)
		}
		if got, warnings := search(t, writers[0], list(q)); !slices.Equal(got, want) || warnings != "" {
			t.Fatalf("got %v, want %v; %s", got, want, warnings)
		}
	})
}

func folderBytes(t testing.TB, dir string) (total int64) {
	err := filepath.WalkDir(dir, func(_ string, file fs.DirEntry, _ error) error {
		if file != nil {
			if info, err := file.Info(); err == nil { // JetStream may just have removed it
				total += info.Size()
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return total
}

func TestFloodsTakeNoRoomAndPushOutNothing(t *testing.T) {
	dir, random := t.TempDir(), rand.New(rand.NewPCG(3, 4))
	conn := connect(t, dir)
	h, hourAgo := open(conn), time.Now().Add(-time.Hour).Truncate(periodLength)
	for i := range 200 {
		add(h, fmt.Sprint("last-week-", i), "", 900_000, hourAgo.Add(-6*24*time.Hour))
	}
	add(h, "slow", "", 60_000, hourAgo)
	add(h, "failed", "stage_failed", 1, hourAgo)
	records := make([]metrics.Request, 100)
	for i := range records {
		records[i] = usualRecord(random, hourAgo)
		if i%2 == 0 { // callers who gave up after longer than the slow job took
			records[i].ErrorCode, records[i].Stats.E2E.TotalMS = "cancelled", 120_000
		}
	}
	flood := func(from, to int) (heapBytes, diskBytes int64) {
		for i := from; i < to; i++ {
			r := records[i%len(records)]
			r.ID = fmt.Sprint("flood-", i)
			if h.Add(r, hourAgo.Add(time.Duration(i)*time.Millisecond)); i%1000 == 999 {
				h.Close()
			}
		}
		return heap.SettledBytes(), folderBytes(t, dir)
	}
	earlyHeap, earlyDisk := flood(0, 25_000)
	lateHeap, lateDisk := flood(25_000, 100_000)
	t.Logf("the heap went from %d to %d bytes, and the disk from %d to %d", earlyHeap, lateHeap, earlyDisk, lateDisk)
	// JetStream writes files of 1 MiB, and caches some.
	if lateHeap > earlyHeap+3<<20 || lateDisk > earlyDisk+3<<20 {
		t.Error("75,000 more jobs took room")
	}

	restarted := open(conn)
	for _, id := range []string{"slow", "failed", "last-week-0", "flood-99999"} {
		if found, warnings := search(t, restarted, Query{ID: wire.JobID(id)}); len(found) != 1 {
			t.Errorf("%s gives %q; %s", id, found, warnings)
		}
	}
}

func TestMemoryHasTheNewestWhileThereIsNoJetStream(t *testing.T) {
	t.Parallel()
	h, random, now := open(connect(t, "")), rand.New(rand.NewPCG(5, 6)), time.Now()
	const periods = 80
	for period := periods; period > 0; period-- {
		ended := now.Add(-time.Duration(period) * periodLength)
		add(h, fmt.Sprint("slow-", period), "", 60_000, ended)
		for range pageJobs {
			h.Add(usualRecord(random, ended), ended)
		}
	}
	h.Close()
	pages, _ := h.pending()
	sizeBytes := 0
	for _, p := range pages {
		sizeBytes += len(p.data)
	}
	ids, warnings := search(t, h, list(metrics.HistoryQuery{Search: "slow-", Limit: periods}))
	t.Logf("%d bytes have %d periods", sizeBytes, len(ids))
	if sizeBytes > 2<<20 || len(ids) < 24 || len(ids) == periods || ids[0] != "slow-1" || !strings.Contains(warnings, "no JetStream") {
		t.Errorf("%d bytes have %q; %s", sizeBytes, ids, warnings)
	}
}

func TestJobsWaitInMemoryForAFullDisk(t *testing.T) {
	t.Parallel()
	conn := connect(t, t.TempDir())
	var freeBytes atomic.Int64
	h := open(conn)
	h.stream.config.FreeBytes = func() (int64, bool) { return freeBytes.Load(), true }
	add(h, "a", "", 1, time.Now())
	h.Close()
	if ids, warnings := search(t, h, Query{}); len(ids) != 1 || !strings.Contains(warnings, "disk is nearly full") {
		t.Errorf("on a full disk there are %q; %s", ids, warnings)
	}
	if ids, _ := search(t, open(conn), Query{}); ids != nil {
		t.Errorf("a full disk has taken %q", ids)
	}
	freeBytes.Store(1 << 30)
	h.Close()
	for _, reader := range []*History{h, open(conn)} {
		if ids, warnings := search(t, reader, Query{}); len(ids) != 1 || warnings != "" {
			t.Errorf("with room again there are %q; %s", ids, warnings)
		}
	}
}

func TestDamagedPagesAreSkippedAndADeletedStreamIsMadeAgain(t *testing.T) {
	t.Parallel()
	h := open(connect(t, t.TempDir()))
	add(h, "before", "", 1, time.Now())
	h.seal()
	pages, _ := h.pending()
	good := string(pages[0].data)
	h.Close()
	for name, data := range map[string]string{
		"noise": "\x00\xff", "cut": good[:len(good)-9], "later": strings.Replace(good, `"version":1`, `"version":2`, 1),
	} {
		if err := h.stream.put(t.Context(), &page{name: name, data: []byte(data)}); err != nil {
			t.Fatal(err)
		}
	}
	if ids, warnings := search(t, h, Query{}); len(ids) != 1 || !strings.HasSuffix(warnings, "later version: 3") {
		t.Errorf("beside damage there are %q; %s", ids, warnings)
	}

	if err := h.stream.js.DeleteStream(t.Context(), "sluice-history"); err != nil {
		t.Fatal(err)
	}
	add(h, "after", "", 1, time.Now())
	h.Close() // finds that it is gone
	h.Close()
	if ids, warnings := search(t, h, Query{ID: "after"}); len(ids) != 1 || warnings != "" {
		t.Errorf("a new stream has %q; %s", ids, warnings)
	}
}

func TestAJobGoesByEachOfItsIDs(t *testing.T) {
	t.Parallel()
	const answer, trace = "chatcmpl-abcdefgh234567ab", "0af7651916cd43dd8448eb211c80319c"
	h, now := open(connect(t, "")), time.Now()
	h.Add(metrics.Request{ID: answer, Source: metrics.Source{RequestID: `<a "b">`}}, now)
	h.Add(metrics.Request{ID: answer + "-12", Source: metrics.Source{Trace: metrics.TraceContext{Parent: "00-" + trace + "-b7ad6b7169203331-01"}}}, now)
	h.Add(metrics.Request{ID: answer + "-x"}, now)
	for id, want := range map[wire.JobID][]string{
		answer: {answer, answer + "-12"}, answer + "-12": {answer + "-12"}, `<a "b">`: {answer}, trace: {answer + "-12"}, "chatcmpl": nil,
	} {
		if got, _ := search(t, h, Query{ID: id}); !slices.Equal(got, want) {
			t.Errorf("%s gives %q, want %q", id, got, want)
		}
	}
}

func TestAHugeRecordIsCutDownAndLeftUnchanged(t *testing.T) {
	t.Parallel()
	r := usualRecord(rand.New(rand.NewPCG(7, 8)), time.Now())
	for i := range 100 {
		given := metrics.Attempt{StartMS: float64(i), EndMS: float64(i + 1), RetryReason: "worker_lost", Stages: r.Stats.Stages}
		r.Stats.Attempts = slices.Insert(r.Stats.Attempts, i, given)
		r.Stats.Edges = append(r.Stats.Edges, metrics.Edge{FromLayers: "0-1", ToLayers: "2-3"})
		r.Stats.Parts = append(r.Stats.Parts, metrics.Part{Layers: "0-1"})
	}
	before, _ := wire.Marshal(r)
	e := newEntry(r, time.Now())
	kept, _ := wire.Marshal(e)
	if len(kept) > 16<<10 || strings.Contains(string(kept), "output_gaps_ms") || e.Stats.Attempts[0].EndMS != e.Stats.Attempts[1].StartMS {
		t.Errorf("of %d bytes it keeps %d: %s", len(before), len(kept), kept)
	}
	if after, _ := wire.Marshal(r); string(after) != string(before) {
		t.Error("the record has changed, which its result shares")
	}
}

func FuzzPage(f *testing.F) {
	p, err := newPage("", []*entry{newEntry(usualRecord(rand.New(rand.NewPCG(9, 10)), time.Now()), time.Now())})
	if err != nil {
		f.Fatal(err)
	}
	f.Add(p.data)
	f.Add([]byte("{\"version\":1}\n\x06\x14[null]"))
	f.Add([]byte("{\"version\":1}\n\xff\xff\xff\xff\x0f"))
	f.Fuzz(func(t *testing.T, data []byte) {
		s := newSelection(Query{})
		if err := s.offer(data); err != nil && len(s.entries) > 0 {
			t.Errorf("a page gives jobs, and %v", err)
		}
		for _, e := range s.entries {
			e.Stats.Timeline()
		}
	})
}

// BenchmarkSecondOfAFlood is the history's work in one second of 5,000 jobs, but for JetStream's.
func BenchmarkSecondOfAFlood(b *testing.B) {
	h, random := open(connect(b, "")), rand.New(rand.NewPCG(11, 12))
	records := make([]metrics.Request, 5000)
	for i := range records {
		records[i] = usualRecord(random, time.Now())
	}
	for b.Loop() {
		for _, r := range records {
			h.Add(r, time.Now())
		}
		h.seal()
	}
}
