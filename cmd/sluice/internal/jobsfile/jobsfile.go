// Package jobsfile reads a file of jobs in any of its usual spellings: a table (CSV, TSV or xlsx), JSON, or one plain
// prompt to a line. The memory that it takes does not grow with the number of jobs.
package jobsfile

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"os"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/text/charset"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/orchestrator/batchline"
)

const (
	// PassBytes bounds what one pass over a File holds, beside the entry that it is reading.
	PassBytes = 5 << 20

	maxFileBytes = 16 << 30
	maxJobs      = 250_000_000
)

// Options say how a file is read.
type Options struct {
	Encoding *charset.Encoding
	Template string // makes the prompt from a row's cells or a record's fields
	Sheet    string // of a workbook
	Lines    bool   // says that the file is no table, whatever it looks like

	// Fill completes each valid job. It must give the same on every pass. It may be nil.
	Fill func(client.Job) client.Job
	// AssignIDs names the jobs that have no id by their content, as [client.Client.QueueAll] does.
	AssignIDs bool
}

// File is a file of jobs as it was when it was opened. Later changes to the original do not reach it.
type File struct {
	Name           string
	Count, Invalid int64  // all entries, and those with an error
	Table          *Table // nil unless the file is one
	HasBatchLines  bool   // whether any entry is one of OpenAI's batch lines
	LargestBytes   int    // the largest SizeBytes of an entry
	// NeedsBatch is false only for prompts and for our own jobs whose ids are words. Such ids are often meant to be
	// unique among all files, and others seldom are.
	NeedsBatch bool
	Notes      []string // what was skipped or is doubtful, for the user

	options Options
	content *scratch
	read    reader
	repeats sorter
}

// reader makes one pass over a file's content. Its entries have no Index, and Fill has not seen them.
type reader func(*notes) iter.Seq2[Entry, error]

// Table describes a file of rows.
type Table struct {
	Header    []string // as written: a name may be empty or repeated
	Separator rune     // a comma if the file has none
	IDColumn  int      // -1 if there is none
}

// Entry is one job of a file, or the error that stands in its place.
type Entry struct {
	Index int64 // from 0
	Line  int   // where it starts, from 1. In a table it is the row, as a spreadsheet numbers it.
	Job   client.Job
	// Err names the entry's place, and Cause is the same without that. Job then holds at most an ID and Metadata.
	Err, Cause error

	RawID      json.RawMessage // the id as the file has it, if it has one
	Cells      []string        // of a row: one for each column, or more if that is its error. No format has rounded them.
	BatchLine  *batchline.Line // if the entry is one. It holds all the jobs to run, of which Job is the first.
	Warnings   []string        // for the result: what the job lacks of a chat request's body
	SizeBytes  int             // in the file
	IsFormless bool            // whether it is too broken to show what kind of line it is

	isChatBody, isRow   bool
	firstLine, lastLine int // of a row in a text
}

// Locate returns err with the entry's place in its message.
func (e *Entry) Locate(err *client.Error) *client.Error {
	return err.Withf("%s: %s", e.place(), err.Message)
}

func (e *Entry) place() string {
	switch {
	case !e.isRow:
		return fmt.Sprintf("line %d", e.Line)
	case e.lastLine > e.firstLine:
		return fmt.Sprintf("row %d (lines %d to %d)", e.Line, e.firstLine, e.lastLine)
	case e.firstLine > 0 && e.firstLine != e.Line:
		return fmt.Sprintf("row %d (line %d)", e.Line, e.firstLine)
	}
	return fmt.Sprintf("row %d", e.Line)
}

func (e *Entry) needsBatch() bool {
	hasOtherID := e.RawID != nil && (e.RawID[0] != '"' || !wire.ValidID(e.Job.ID))
	return e.isRow || e.BatchLine != nil || e.Err == nil && (e.isChatBody || hasOtherID)
}

// fail makes the entry an error, unless err is nil.
func (e *Entry) fail(err error) {
	if err == nil {
		return
	}
	cause := protocol.AsError(err, client.ErrInvalidJob)
	e.Job, e.Err, e.Cause = client.Job{ID: e.Job.ID, Metadata: e.Job.Metadata}, e.Locate(cause), cause
	if e.BatchLine != nil {
		e.BatchLine.Jobs = nil
	}
}

// Open copies a file, or stdin for "-", and checks all of it. A bad job spoils only its own entry. A file that has no
// job, or whose meaning is in doubt, is an error.
func Open(ctx context.Context, path string, options Options) (*File, error) {
	f, source := &File{Name: "stdin", options: options, content: &scratch{}}, os.Stdin
	if path != "-" {
		opened, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer opened.Close()
		f.Name, source = path, opened
	}
	var remarks notes
	err := f.load(ctx, source, &remarks)
	if err == nil {
		err = f.check(ctx, &remarks)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", f.Name, err), f.Close())
	}
	f.Notes = remarks.list()
	return f, nil
}

// check counts the entries, and finds the ids and the jobs that occur more than once.
func (f *File) check(ctx context.Context, remarks *notes) error {
	var ids sorter
	defer ids.Close()
	var firstErr error
	for entry, err := range f.pass(remarks) {
		if err != nil {
			return err
		}
		f.Count++
		f.HasBatchLines = f.HasBatchLines || entry.BatchLine != nil
		f.LargestBytes = max(f.LargestBytes, entry.SizeBytes)
		f.NeedsBatch = f.NeedsBatch || f.options.Template != "" || entry.needsBatch()
		if f.Count > maxJobs {
			return fmt.Errorf("it has more than %d jobs; split it", maxJobs)
		}
		if entry.Err == nil {
			err = f.addIDs(&ids, &entry)
		} else if f.Invalid++; firstErr == nil {
			firstErr = entry.Err
		}
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
	}
	switch {
	case f.Count == 0 && f.Table != nil:
		return errors.New("it holds no job: the table has no row below its header")
	case f.Count == 0:
		return errors.New("it holds no job; write one JSON object or one prompt to a line")
	case f.Invalid == f.Count && f.options.Template != "" && f.Table == nil:
		return fmt.Errorf("the template fits no record: %s", protocol.AsError(firstErr, client.ErrInvalidJob).Message)
	}
	return f.findRepeats(ctx, &ids)
}

// pass numbers and fills the entries.
func (f *File) pass(remarks *notes) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		var index int64
		for entry, err := range f.read(remarks) {
			entry.Index = index
			index++
			if err == nil && entry.Err == nil && f.options.Fill != nil {
				entry.fill(f.options.Fill)
			}
			if !yield(entry, err) || err != nil {
				return
			}
		}
	}
}

func (e *Entry) fill(fill func(client.Job) client.Job) {
	if e.BatchLine == nil {
		e.Job = fill(e.Job)
		return
	}
	for i, job := range e.BatchLine.Jobs {
		e.BatchLine.Jobs[i] = fill(job)
	}
	e.Job = e.BatchLine.Jobs[0]
}

// Entries gives the entries in order. An error is a failure to read the copy, and ends them. Any number of passes may
// run at once.
func (f *File) Entries() iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		repeats := f.repeats.sorted()
		for entry, err := range f.pass(&notes{}) {
			if err == nil {
				f.settleID(&entry, repeats)
				err = repeats.err
			}
			if !yield(entry, err) || err != nil {
				return
			}
		}
	}
}

// Close deletes the copy. No pass may be running.
func (f *File) Close() error { return errors.Join(f.content.Close(), f.repeats.Close()) }
