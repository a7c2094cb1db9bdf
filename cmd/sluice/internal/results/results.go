// Package results writes the results of a file of jobs: as JSON lines, or as a table.
package results

import (
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/cmd/sluice/internal/jobsfile"
	"github.com/sluice/sluice/cmd/sluice/internal/schemafile"
)

// Format is a kind of results file, for one jobs file.
type Format interface {
	// Start writes what comes before the rows. They go to the writer that it returns, whose Close leaves out open.
	Start(out io.Writer) (io.WriteCloser, error)
	// Check refuses an entry whose results would have no place.
	Check(entry *jobsfile.Entry) error
	// Encode takes a result for each job of an entry, or one with its Cause. It is safe for concurrent use.
	Encode(entry *jobsfile.Entry, results []client.Result) (Row, error)
	// records reads an earlier file of this format, and ends with ErrForeign for any other.
	records(file *os.File) iter.Seq2[record, error]
}

// Row is an entry as it stands in the results.
type Row struct {
	Bytes   []byte
	Failure *client.Error // names the entry's line or row
}

// Options say how results are written.
type Options struct {
	Path   string // its extension chooses the format
	Brief  bool
	Schema *schemafile.Schema // may be nil
	// HasTemplate says that the prompts are not the input's own text.
	HasTemplate bool
}

func (o Options) extension() string { return strings.ToLower(filepath.Ext(o.Path)) }

// IsTable reports whether the path is that of a table.
func (o Options) IsTable() bool {
	return o.extension() == ".csv" || o.extension() == ".tsv" || o.extension() == ".xlsx"
}

// Check refuses a path whose extension promises a format that is not written.
func (o Options) Check() error {
	switch o.extension() {
	case ".xls", ".xlsm", ".xlsb", ".ods", ".numbers", ".parquet", ".gz", ".zip", ".zst":
		return fmt.Errorf("results cannot be written as %s; use .csv, .tsv, .xlsx or .jsonl", o.extension())
	}
	return nil
}

// New returns the format for a file's results, or an error if they would not fit in it.
func New(file *jobsfile.File, options Options) (Format, error) {
	if !options.IsTable() {
		return lines{options, file.HasBatchLines}, nil
	}
	t := newTable(file.Table, options)
	switch {
	case options.extension() == ".xlsx":
		t.notation = xlsx{}
		return t, checkSheetSize(file.Count, len(t.header))
	case options.extension() == ".tsv":
		t.notation = separated('\t')
	case file.Table != nil && file.Table.Separator != '\t':
		t.notation = separated(file.Table.Separator)
	default:
		t.notation = separated(',')
	}
	return t, nil
}

// CutOff describes an answer that ended before the model had finished it, and is empty for any other.
func CutOff(result *client.Result) string {
	if result.FinishReason != client.FinishLength || result.Usage == nil || result.Usage.CompletionTokens == 0 {
		return ""
	}
	return fmt.Sprintf("the answer was cut off after %d tokens; raise --max-tokens or --context", result.Usage.CompletionTokens)
}

// allWarnings are those of an entry's request, and then those of its result.
func allWarnings(entry *jobsfile.Entry, result *client.Result) []string {
	if entry.BatchLine != nil {
		return slices.Concat(entry.BatchLine.Warnings(), result.Warnings)
	}
	return slices.Concat(entry.Warnings, result.Warnings)
}

type nopCloser struct{ io.Writer }

func (nopCloser) Close() error { return nil }

// ErrBadAnswer is the failure of a job that ran, and whose answer does not have the schema's shape.
var ErrBadAnswer = &client.Error{Code: "bad_answer"}

// Failure is a result's error, or else why its answer is not the JSON that the job got from schema, which may be nil.
func Failure(job *client.Job, result *client.Result, schema *schemafile.Schema) *client.Error {
	switch {
	case result.Error != nil || schema == nil || job.ResponseFormat != schema.Format || len(result.ToolCalls) > 0:
		return result.Error
	case CutOff(result) != "" && !isWhole(result.Text):
		return ErrBadAnswer.Withf("%s", CutOff(result))
	case !json.Valid([]byte(result.Text)):
		return ErrBadAnswer.Withf("the answer is not JSON")
	}
	return nil
}

// isWhole reports whether a text is JSON that could not have gone on, as a number could.
func isWhole(text string) bool {
	text = strings.TrimSpace(text)
	return json.Valid([]byte(text)) && !unicode.IsDigit(rune(text[len(text)-1]))
}
