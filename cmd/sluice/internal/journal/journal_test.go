package journal

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/test/property"
)

func check(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A crash may cut the file at any byte. Each answer that was whole is then found, and the journal takes more.
func TestAJournalHasTheLastWholeAnswerOfEachJobAndModel(t *testing.T) {
	path := filepath.Join(t.TempDir(), "journal")
	property.Check(t, func(t *rapid.T) {
		type line struct {
			job    string
			result client.Result
			end    int64
		}
		var lines []line
		_ = os.Remove(path)
		for range 2 {
			j, err := Open(path)
			check(t, err)
			for range rapid.IntRange(1, 8).Draw(t, "answers") {
				l := line{job: strconv.Itoa(rapid.IntRange(0, 4).Draw(t, "job"))}
				l.result = client.Result{Text: rapid.String().Draw(t, "text"), Fingerprint: rapid.SampledFrom([]string{"a", "b"}).Draw(t, "model")}
				check(t, j.Add(l.job, &l.result))
				l.end = j.sizeBytes
				lines = append(lines, l)
			}
			j.Close()
			cut := j.sizeBytes - rapid.Int64Range(0, j.sizeBytes).Draw(t, "lost bytes")
			check(t, os.Truncate(path, cut))
			for len(lines) > 0 && lines[len(lines)-1].end > cut {
				lines = lines[:len(lines)-1]
			}
		}
		j, err := Open(path)
		check(t, err)
		defer j.Close()
		for i := range 10 {
			job, model := strconv.Itoa(i/2), Model(&client.Result{Fingerprint: "ab"[i%2:][:1]})
			var want *client.Result
			for _, l := range lines {
				if l.job == job && Model(&l.result) == model {
					want = &l.result
				}
			}
			got, err := j.Find(job, model)
			if err != nil || (got == nil) != (want == nil) || got != nil && got.Text != want.Text {
				t.Fatalf("job %s of %q: got %v and %v, want %v", job, model, got, err, want)
			}
		}
	})
}

func TestAnotherVersionIsLeftAsItIs(t *testing.T) {
	const content = "sluice journal 2\nunknown"
	path := filepath.Join(t.TempDir(), "journal")
	check(t, os.WriteFile(path, []byte(content), 0o600))
	_, err := Open(path)
	if after, _ := os.ReadFile(path); err == nil || !strings.Contains(err.Error(), "delete it") || string(after) != content {
		t.Errorf("got %v, and the file has %q", err, after)
	}
}
