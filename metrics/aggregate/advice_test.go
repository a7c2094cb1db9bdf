package aggregate

import (
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/metrics"
)

func (f *fixture) announceCache(cacheBytes int64) {
	f.SetWorker(metrics.Worker{Stage: "decode", Replica: "host-0", Model: "m", Engine: &metrics.Engine{
		ExpertCache: &metrics.ExpertCache{UsedBytes: cacheBytes, CapacityBytes: cacheBytes, ModelBytes: 20 << 20, Packed: true},
		Setup: &metrics.Setup{
			Model: metrics.ModelFlags{Model: "org/m", KVType: "q8_0"}, CacheBytes: cacheBytes, Headroom: metrics.Headroom{SpareBytes: 1 << 30},
		},
	}})
}

func jobThatWaitedForExperts(total time.Duration) (job metrics.Request) {
	job.AddStage(metrics.Stage{ID: 1, Name: "decode", Replica: "host-0"}, &metrics.Experts{Misses: 1}, nil)
	job.Finish(total, metrics.Ledger{"expert_wait": metrics.Milliseconds(total)})
	return job
}

func TestAJobKeepsItsAdviceAndTheSummaryDropsItOnceItIsFollowed(t *testing.T) {
	f := newFixture()
	f.announceCache(4 << 20)
	f.pass(1000)
	same(t, nil, f.Observe(jobThatWaitedForExperts(50*time.Millisecond)).Advice)
	const remedy = "Add `--expert-cache 12MiB`."
	same(t, []string{remedy}, f.Observe(jobThatWaitedForExperts(time.Second)).Advice[1:])
	f.pass(1000)
	f.announceCache(4 << 20)
	same(t, []string{remedy}, f.Summary().Advice[1:])
	f.announceCache(12 << 20)
	same(t, []string{}, f.Summary().Advice)
}

func TestAdviceRemembersTheFlagsOfAModelWhoseWorkersHaveLongGone(t *testing.T) {
	f := newFixture()
	f.SetAddress("nats://10.0.0.1:4222", "team")
	f.announceCache(4 << 20)
	f.pass(metrics.Milliseconds(2 * departedLifetime))
	f.waiting = 1
	want := "`sluice worker --stage prefill,decode,postprocess --model org/m --kv-type q8_0 --nats nats://10.0.0.1:4222 --prefix team`"
	if advice := f.Summary().Advice; len(advice) != 1 || !strings.Contains(advice[0], want) {
		t.Errorf("%q", advice)
	}
}

func TestAdviceOnACustomStageNamesNoCommandThatLacksIt(t *testing.T) {
	a := New(Config{Stages: []string{"speak"}, OpenJobs: func() (direct, queued Class) { return Class{Waiting: 1}, Class{} }})
	same(t, "Stage speak has no worker that takes jobs: start your program for it.", strings.Join(a.Summary().Advice, "\n"))
}

func BenchmarkAdviceOnAJob(b *testing.B) {
	f := newFixture()
	f.SetAddress("nats://10.0.0.1:4222", "team")
	f.announceCache(4 << 20)
	job := jobThatWaitedForExperts(time.Second)
	for b.Loop() {
		recent := newRecentRequest(&job, 0)
		f.adviseOnJob(&recent)
	}
}

func TestTheSummaryAdvisesOnOverloadWhileItLasts(t *testing.T) {
	f, peer := newFixture(), newFixture()
	f.CountRefusal("jobs", "invalid_job", 0)
	same(t, []string{}, f.Summary().Advice)
	for range 5 {
		peer.CountFullQueue(2, 2, 1)
		peer.CountRefusal("jobs", "overloaded", 0)
	}
	same(t, []string{
		"The server has lately refused 5 requests as overloaded, since it lets only 2 jobs wait.",
		"Restart the server with `--queue-limit 8` to let them wait instead.",
	}, f.Summary(peer.Snapshot()).Advice)
	peer.pass(metrics.Milliseconds(overloadLifetime + time.Second))
	same(t, []string{}, peer.Summary().Advice)
	peer.CountRefusal("jobs", "overloaded", 0)
	if advice := peer.Summary().Advice; len(advice) != 1 || !strings.Contains(advice[0], "1 request as overloaded, for lack of memory") {
		t.Errorf("%q", advice)
	}
}
