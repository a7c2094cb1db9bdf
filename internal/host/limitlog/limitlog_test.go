package limitlog

import (
	"bytes"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestAFloodOfWarningsIsCutAndCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var text bytes.Buffer
		log := New(slog.New(slog.NewTextHandler(&text, nil)))
		for range 100 {
			log.Warn("flood", "flood")
		}
		log.Warn("other", "other")
		if strings.Count(text.String(), "msg=flood") != 5 || !strings.Contains(text.String(), "msg=other earlier_warnings_suppressed=95") {
			t.Errorf("the log has:\n%s", &text)
		}
		log.Warn("flood", "flood")
		time.Sleep(time.Minute)
		synctest.Wait()
		if !strings.HasSuffix(text.String(), `left out" earlier_warnings_suppressed=1`+"\n") {
			t.Errorf("after the flood the log has:\n%s", &text)
		}
		text.Reset()
		log.Warn("flood", "flood")
		for kind := range 100 {
			log.Warn(fmt.Sprint(kind), "varied")
		}
		if !strings.Contains(text.String(), "msg=flood") || strings.Count(text.String(), "\n") != 32 {
			t.Errorf("a minute later the log has:\n%s", &text)
		}
	})
}
