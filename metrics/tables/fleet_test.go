package tables

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice/sluice/metrics"
)

func TestAThousandWorkersFitOnAScreen(t *testing.T) {
	var s metrics.Summary
	for i := range 1000 {
		s.Workers = append(s.Workers, metrics.Worker{
			Stage: "decode", Replica: "w" + strconv.Itoa(i), Running: 1, Capacity: 8, Engine: &metrics.Engine{KVBytes: 1 << 20},
		})
	}
	s.Workers[500].State = "draining"
	text := StatusTables(s)
	for _, want := range []string{`999 workers .* 999 / 7992 .* ready`, `w500 .* 1 / 8 .* draining`, `8 of 1000 workers`} {
		if !regexp.MustCompile(want).MatchString(text) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
	if lines := strings.Count(text, "\n"); lines > 50 || len(text) > 5000 {
		t.Errorf("it has %d lines and %d bytes", lines, len(text))
	}
}
