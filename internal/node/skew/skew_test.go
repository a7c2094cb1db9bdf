package skew

import (
	"bytes"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/wire/protocol"
)

func TestAWorkerIsShutOutOnlyWhileAllOrchestratorsHaveAnotherVersion(t *testing.T) {
	for _, other := range []int{protocol.Version - 1, protocol.Version + 1} {
		var log bytes.Buffer
		w, now := &Watch{log: slog.New(slog.NewTextHandler(&log, nil))}, time.Now()
		ours := fmt.Sprintf(`{"v":%d,"inbox":"a"}`, protocol.Version)
		theirs := fmt.Sprintf(`{"hello":"in another form","v":%d,"inbox":"b"}`, other)
		for i, step := range []struct {
			after     time.Duration
			beat, why string
			isShutOut bool
		}{
			{0, "unreadable", "", false},
			{0, theirs, "gets no jobs", true},
			{time.Second, theirs, fmt.Sprintf("wire version %d, and this process %d", other, protocol.Version), true},
			{time.Second, ours, "only some", false},
			{memory, ours, "", false},
		} {
			now = now.Add(step.after)
			w.hear([]byte(step.beat), now)
			why, isShutOut := w.State(now)
			if !strings.Contains(why, step.why) || (why == "") != (step.why == "") || isShutOut != step.isShutOut {
				t.Errorf("step %d gives %q and %v", i, why, isShutOut)
			}
		}
		if strings.Count(log.String(), "level=WARN") != 1 {
			t.Errorf("the log should warn once:\n%s", &log)
		}
	}
}
