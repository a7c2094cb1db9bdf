package jobsfile

import (
	"bufio"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice/sluice/internal/test/heap"
)

var benchMegabytes = flag.Int("megabytes", 50, "size of the files of BenchmarkLargeFile")

// BenchmarkLargeFile checks a file of short jobs and reads it once more, as a run does. It reports the most live heap.
func BenchmarkLargeFile(b *testing.B) {
	for _, c := range []struct{ name, start, row, end string }{
		{"csv", "id,prompt\n", "%d,\"Good, but late\"\n", ""},
		{"jsonl", "", `{"id":"r%d","prompt":"Good, but late"}` + "\n", ""},
		{"array", "[", `{"id":"r%d","prompt":"Good, but late"},`, `"last"]`},
		{"prompts", "", "Why is %d good, but late?\n", ""},
	} {
		b.Run(c.name, func(b *testing.B) {
			file, err := os.Create(filepath.Join(b.TempDir(), "jobs"))
			check(b, err)
			defer file.Close()
			out := bufio.NewWriter(file)
			size, _ := out.WriteString(c.start) // Flush has the error
			for i := 0; size < *benchMegabytes*1e6; i++ {
				written, err := fmt.Fprintf(out, c.row, i)
				check(b, err)
				size += written
			}
			_, _ = out.WriteString(c.end)
			check(b, out.Flush())
			b.SetBytes(int64(size))
			for b.Loop() {
				var jobs int64
				peakBytes, _ := heap.Measure(func() { jobs, err = countValid(b, file.Name()) })
				check(b, err)
				b.ReportMetric(float64(jobs), "jobs")
				b.ReportMetric(float64(peakBytes)/(1<<20), "peak-MiB")
			}
		})
	}
}

func countValid(b *testing.B, path string) (jobs int64, err error) {
	f, err := Open(b.Context(), path, Options{AssignIDs: true})
	if err != nil {
		return 0, err
	}
	defer f.Close()
	for entry, err := range f.Entries() {
		if err != nil {
			return 0, err
		}
		if entry.Err != nil {
			return 0, entry.Err
		}
		jobs++
	}
	return jobs, nil
}
