package progress

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestReusedAnswersCountAsDoneAndNotInTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log, terminal strings.Builder
		for _, reporter := range []Reporter{{log: slog.New(slog.NewTextHandler(&log, nil))}, {terminal: &terminal}} {
			jobs := reporter.Jobs(1000)
			jobs.Add(Tally{Reused: 900}, 0)
			time.Sleep(3 * time.Second)
			jobs.Add(Tally{New: 10, Failed: 2}, 12)
			time.Sleep(3*time.Second + time.Microsecond)
			jobs.End()
		}
		// 12 jobs in 6 s are 120 a minute, and the other 88 then take 44 s.
		for _, want := range []string{"done=900 of=1000 reused=900 failed=0\n", "done=912 of=1000 reused=900 failed=2 per_minute=120 left=44s\n"} {
			if !strings.Contains(log.String(), want) {
				t.Errorf("the log lacks %q:\n%s", want, &log)
			}
		}
		if got := terminal.String(); !strings.HasPrefix(got, "[##################  ] 900/1000, 0 failed\r") ||
			!strings.Contains(got, "912/1000, 2 failed, 120.0/min, 44s left") || !strings.HasSuffix(got, "\n") {
			t.Errorf("the terminal got %q", got)
		}
	})
}
