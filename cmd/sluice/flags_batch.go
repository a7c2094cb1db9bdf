package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/cmd/sluice/internal/batch"
	"github.com/sluice/sluice/cmd/sluice/internal/jobsfile"
	"github.com/sluice/sluice/cmd/sluice/internal/results"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/text/charset"
	"github.com/sluice/sluice/internal/wire"
)

// jobsFileFlags say which file of jobs to read, and how.
type jobsFileFlags struct {
	path, template, sheet string
	lines                 bool
	encoding              charset.Encoding
}

func (f *jobsFileFlags) register(flags *pflag.FlagSet) {
	defer jobsFileGroup.open(flags)()
	flags.Var(filePath(&f.path, ""), "jobs", "file of jobs: a table (CSV, TSV, xlsx), JSON Lines, or one prompt per line; - is stdin")
	flags.StringVar(&f.template, "template", "", "make each prompt from this `text`, in which {name} stands for a column or field")
	flags.StringVar(&f.sheet, "sheet", "", "`name` of the sheet to read in an xlsx workbook")
	flags.BoolVar(&f.lines, "lines", false, "read one job from each line, even if the file looks like a table")
	encodingFlag(flags, &f.encoding)
}

// open reads the file with these flags added to options, and logs what it skipped.
func (f *jobsFileFlags) open(ctx context.Context, a *app, options jobsfile.Options) (*jobsfile.File, error) {
	if f.template != "" {
		if err := jobsfile.CheckTemplate(f.template); err != nil {
			return nil, wrongCall("%w", err)
		}
	}
	options.Encoding, options.Template, options.Sheet, options.Lines = &f.encoding, f.template, f.sheet, f.lines
	file, err := jobsfile.Open(ctx, f.path, options)
	if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Op == "open" && failed.Path == f.path {
		return nil, wrongCall("%w", err)
	}
	if err != nil {
		return nil, err
	}
	for _, note := range file.Notes {
		a.log.Warn(note, "file", file.Name)
	}
	return file, nil
}

func (f *jobsFileFlags) stat() (fs.FileInfo, error) {
	if f.path == "-" {
		return os.Stdin.Stat()
	}
	return os.Stat(f.path)
}

// batchFlags say how a file's jobs run, and where their results go.
type batchFlags struct {
	name, output  string
	brief, queued bool
	concurrency   int
}

func (f *batchFlags) register(flags *pflag.FlagSet) {
	defer jobsFileGroup.open(flags)()
	flags.VarP(filePath(&f.output, ""), "output", "o", "write the results to this file: a table (.csv, .tsv, .xlsx), or else JSON Lines")
	flags.BoolVar(&f.brief, "brief", false, "write JSON Lines without tokens and statistics")
	flags.StringVar(&f.name, "batch", "", "`name` of the batch, within which the file's ids count")
	flags.Var(count(&f.concurrency, 1<<16), "concurrency", "max jobs of the file that run at once (default: automatic)")
}

// checkBatch finds the flags that do not go together.
func (f *inputFlags) checkBatch() error {
	if f.file.path == "" {
		for _, name := range []string{"template", "sheet", "lines", "output", "brief", "batch", "queue"} {
			if flag := f.job.flags.Lookup(name); flag != nil && flag.Value.String() != flag.DefValue {
				return wrongCall("--%s needs --jobs FILE", name)
			}
		}
		return nil
	}
	format := results.Options{Path: f.batch.output}
	input, _ := f.file.stat()
	output, _ := os.Stat(f.batch.output)
	switch {
	case format.Check() != nil:
		return wrongCall("--output: %w", format.Check())
	case os.SameFile(input, output) && input.Mode().IsRegular():
		return wrongCall("--output names the jobs file itself; name another file")
	case format.IsTable() && (f.batch.brief || f.json || f.job.flags.Changed("logprobs")):
		return wrongCall("--brief, --json and --logprobs are for JSON Lines, and --output names a table")
	case f.batch.name != "" && !wire.ValidBatch(f.batch.name):
		return wrongCall("--batch must be one line of text, of up to %d bytes", wire.MaxBatchBytes)
	}
	return nil
}

// submitConcurrency fills a worker's batch.
const submitConcurrency = 32

// openBatch reads the jobs file, and takes the output.
func (f *inputFlags) openBatch(ctx context.Context, a *app) (*batch.Batch, *batch.Output, error) {
	file, err := f.file.open(ctx, a, jobsfile.Options{Fill: f.job.fill, AssignIDs: f.batch.queued || f.batch.output != ""})
	if err != nil {
		return nil, nil, err
	}
	b := &batch.Batch{File: file, Name: f.batch.name, Concurrency: cmp.Or(f.batch.concurrency, submitConcurrency)}
	b.IsNamedByUser = b.Name != ""
	if b.Name == "" && f.batch.queued && file.NeedsBatch {
		b.Name, err = f.file.batchName()
	}
	if err == nil {
		b.Format, err = results.New(file, results.Options{
			Path: f.batch.output, Brief: f.batch.brief, Schema: f.job.schema, HasTemplate: f.file.template != "",
		})
	}
	var output *batch.Output
	if err == nil {
		output, err = b.OpenOutput(f.batch.output, !f.batch.queued, a.log)
	}
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	if f.batch.queued && b.Name != "" {
		a.log.Info("queueing the jobs", "batch", b.Name, "jobs", file.Count)
	}
	if file.Table != nil && f.batch.output == "" && !f.batch.brief && !f.json {
		a.log.Info("the results are JSON Lines; --output results.csv gives the table back with its answers")
	}
	if !output.IsStdout() || !isTerminal(os.Stdout) { // results on the terminal are their own progress
		b.Progress = progress.To(os.Stderr, a.log)
	}
	return b, output, nil
}

// batchName is the file's name, and a hash of its folder, since jobs of another file with that name would replace its own.
func (f *jobsFileFlags) batchName() (string, error) {
	const nameBytes, hashDigits = 100, 6
	if info, err := f.stat(); err != nil || f.path == "-" || !info.Mode().IsRegular() {
		return "", wrongCall("give --batch NAME, since these jobs have no file whose name could keep their ids apart from others")
	}
	path, err := filepath.Abs(f.path)
	if err != nil {
		return "", err
	}
	path, _ = filepath.EvalSymlinks(path) // it exists
	words := strings.FieldsFunc(filepath.Base(path), func(r rune) bool { return !unicode.In(r, unicode.L, unicode.N) && r != '.' })
	return fmt.Sprintf("%s-%s", wire.Clip(strings.Join(words, "-"), nameBytes), wire.HashBytes([]byte(path))[:hashDigits]), nil
}
