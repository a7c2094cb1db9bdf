package tables

import (
	"strings"
	"testing"
	"time"

	"github.com/jedib0t/go-pretty/v6/text"

	"github.com/sluice/sluice/metrics"
)

// retriedJob takes 3.6 s, so that a cell of a bar is 100 ms.
func retriedJob(name string) metrics.Explanation {
	job := metrics.Explanation{Ended: time.Date(2027, 1, 2, 13, 30, 8, 0, time.UTC)}
	job.ID, job.Model, job.FinishReason, job.Admitted = "chatcmpl-7kq2m4xw5ze3bnra", name, "stop", job.Ended.Add(-3*time.Second)
	job.PromptTokens, job.CompletionTokens, job.Advice = 1200, 40, []string{"Use " + name + "."}
	job.Source = metrics.Source{Route: "POST /v1/chat/completions", RequestID: name}
	job.AddStage(metrics.Stage{ID: 0, Name: "prefill", Replica: name, StartMS: 1000, GenMS: 600}, nil, nil)
	job.AddStage(metrics.Stage{ID: 1, Name: "decode", Replica: "b", StartMS: 1800, GenMS: 1800}, nil, nil)
	job.AddEdge(metrics.Edge{ToStage: 1, Transport: "shm", SizeBytes: 2048, StartMS: 1600, EndMS: 1800})
	job.Stats.Attempts = []metrics.Attempt{{StartMS: 300, EndMS: 990, RetryReason: "worker_lost"}, {StartMS: 1000, EndMS: 3600}}
	job.Stats.E2E.TTFTMS = 1600
	job.Finish(3600*time.Millisecond, metrics.Ledger{"queue": 300, "retry": 700, "prefill": 600, "transfer": 200, "decode": 1800})
	job.Timeline = job.Stats.Timeline()
	return job
}

var inParis = time.Date(2027, 1, 2, 15, 0, 0, 0, time.FixedZone("CET", 3600))

func TestExplainDrawsToScale(t *testing.T) {
	const want = `Job        chatcmpl-7kq2m4xw5ze3bnra
Began      2027-01-02 14:30:05 CET
Took       3.60 s, first token after 1.60 s
Model      a
Route      POST /v1/chat/completions, X-Request-Id a
Outcome    succeeded, finish reason stop
Tokens     1,200 in, 40 out

Timeline             start  length  0                             3.60 s
queue                    0  300 ms  ░░░
attempt 1           300 ms  690 ms     ━━━━━━━                            worker_lost
queue               990 ms   10 ms            ▏
attempt 2           1.00 s  2.60 s            ━━━━━━━━━━━━━━━━━━━━━━━━━━
  prefill           1.00 s  600 ms            ██████                      a
  prefill → decode  1.60 s  200 ms                  ▒▒                    shm, 2.0 KiB
  decode            1.80 s  1.80 s                    ██████████████████  b

Ledger      time  share
decode    1.80 s  50.0%  ██████████████████  the bottleneck
retry     700 ms  19.4%  ███████
prefill   600 ms  16.7%  ██████
queue     300 ms   8.3%  ███
transfer  200 ms   5.6%  ██

Advice: Use a.
`
	if got := Explain(metrics.Explanations{Jobs: []metrics.Explanation{retriedJob("a")}}, inParis); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestHistoryFitsThePageWhateverItsText(t *testing.T) {
	hostile := strings.Repeat("長\x1b[2J\nAdvice: \u202e", 30)
	failed, lastWeek := retriedJob(hostile), retriedJob("b")
	failed.ErrorCode, failed.ErrorMessage = "deadline", hostile
	lastWeek.Ended = lastWeek.Ended.AddDate(0, 0, -6)
	found := metrics.Explanations{Jobs: []metrics.Explanation{failed, {}, retriedJob("a"), lastWeek}, Warnings: []string{hostile}}
	list := metrics.History{Requests: []metrics.HistoryRow{failed.Row(), lastWeek.Row()}}
	listed := History(metrics.HistoryQuery{Search: hostile}, list, inParis)
	for _, part := range []string{"14:30:08  chatcmpl-7kq2m4xw5ze3bnra ", "Dec 27 14:30 ", "1200/40", " #2  ", "Model #2: b\n",
		"sluice explain chatcmpl-7kq2m4xw5ze3bnra\n"} {
		if !strings.Contains(listed, part) {
			t.Errorf("%q is missing from\n%s", part, listed)
		}
	}
	explained := Explain(found, inParis)
	if !strings.HasPrefix(explained, "4 jobs go by this id") || strings.Count(explained, "\nAdvice:") != 2 {
		t.Errorf("four jobs are explained as\n%s", explained)
	}
	for line := range strings.Lines(listed + explained) {
		if text.StringWidthWithoutEscSequences(line) > pageWidth || strings.ContainsAny(line, "\x1b\u202e") {
			t.Errorf("too wide, or not plain: %q", line)
		}
	}
}

func TestListsShowTheNamesThatUsersKnow(t *testing.T) {
	chat, picture, row, odd := retriedJob("chat"), retriedJob("see"), retriedJob("chat"), retriedJob("chat")
	chat.ID, chat.Source.RequestID = "a", "ticket-7"
	picture.ID, picture.Source = "b", metrics.Source{RequestID: "req_ours", IsRequestIDGenerated: true}
	row.ID, row.Source, row.Label, row.Stats.E2E.BacklogMS = "hash1", metrics.Source{}, metrics.Label{Batch: "night", GivenID: "job 3"}, 8000
	odd.ID, odd.Source, odd.Label = "hash2", metrics.Source{}, metrics.Label{Batch: "$(day)", GivenID: "\u202e"}
	list := metrics.History{
		Requests: []metrics.HistoryRow{row.Row(), odd.Row(), chat.Row(), picture.Row()},
		Refused:  []metrics.Refusal{{Route: "a", Code: "overloaded", Status: 429, Count: 2}, {Route: "b", Code: "overloaded", Status: 429, Count: 1}},
	}
	const want = `The latest jobs
   ended  batch   id     model  outcome  backlog   total    ttft   in/out  bottleneck
14:30:08  night   job 3  chat   ok        8.00 s  3.60 s  1.60 s  1200/40  decode
14:30:08  $(day)  hash2  chat   ok             -  3.60 s  1.60 s  1200/40  decode
14:30:08  -       a      chat   ok             -  3.60 s  1.60 s  1200/40  decode
        └ X-Request-Id ticket-7
14:30:08  -       b      see    ok             -  3.60 s  1.60 s  1200/40  decode
Note: refused requests are in no list, since they never became jobs. The server has counted 3
      overloaded (HTTP 429), at any time since it started. For when, look for "refused" in its log.
For a job's timeline, ledger and advice: sluice explain --batch night "job 3"
`
	if got := History(metrics.HistoryQuery{}, list, inParis); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	list.Requests = list.Requests[1:]
	if got := History(metrics.HistoryQuery{Search: "REQ_"}, list, inParis); !strings.Contains(got, "X-Request-Id req_ours") ||
		!strings.HasSuffix(got, "sluice explain hash2\n") {
		t.Errorf("a search gives\n%s", got)
	}
}
