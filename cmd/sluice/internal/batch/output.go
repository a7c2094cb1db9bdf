package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice/sluice/cmd/sluice/internal/journal"
	"github.com/sluice/sluice/cmd/sluice/internal/outfile"
	"github.com/sluice/sluice/cmd/sluice/internal/results"
)

// Output is where a batch's results go. It never puts less in the place of an existing file.
type Output struct {
	*outfile.File
	// Journal is nil for a stream, and for a batch that the queue keeps.
	Journal *journal.Journal
	batch   *Batch
	log     *slog.Logger
}

// OpenOutput makes path the batch's Out. It refuses a file that holds something other than results.
func (b *Batch) OpenOutput(path string, withJournal bool, log *slog.Logger) (*Output, error) {
	file, err := outfile.Open(path)
	if err != nil {
		return nil, err
	}
	o := &Output{File: file, batch: b, log: log}
	b.Out = o
	if o.IsStream() {
		return o, nil
	}
	old, err := o.survey(o.Path())
	if errors.Is(err, results.ErrForeign) {
		err = fmt.Errorf("%s exists, and %w; name another file, or delete it", path, err)
	}
	if err == nil && withJournal {
		o.Journal, err = journal.Open(filepath.Join(o.Folder(), "journal"))
	}
	if err != nil {
		o.Close()
		return nil, err
	}
	if loss := lossOf(old, b.File.Count); loss != "" && !b.File.HasBatchLines { // whose brief form may have more lines
		log.Warn("the output will be kept, and the results put beside it", "output", path, "because", loss)
	}
	return o, nil
}

func (o *Output) survey(path string) (results.Contents, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return results.Contents{}, nil
	}
	if err != nil {
		return results.Contents{}, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.Size() == 0 {
		return results.Contents{}, err
	}
	return results.Survey(o.batch.Format, file)
}

// lossOf says what would be lost if old were replaced, and is empty if nothing would.
func lossOf(old results.Contents, answers int64) string {
	switch {
	case old.Answers > answers:
		return fmt.Sprintf("it has more answers (%d against %d)", old.Answers, answers)
	case old.Extra != "":
		return fmt.Sprintf("it has %s, which the new results lack", old.Extra)
	}
	return ""
}

// Finish takes the error of [Batch.Run] or [Batch.Queue], and puts the results in place. The tally is in the error that it
// returns, or else in the log, so that it is the user's last line.
func (o *Output) Finish(err error) error {
	if errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	if o.batch.cutOff > 0 {
		o.log.Warn("some answers were cut off by --max-tokens or the context", "answers", o.batch.cutOff)
	}
	if !o.IsStream() {
		err = o.settle(err)
	}
	failed, tally := o.batch.Err(), o.batch.Tally
	if err != nil && failed != nil {
		err = fmt.Errorf("%w; %w", err, failed)
	}
	if err = cmp.Or(err, failed); err != nil {
		return fmt.Errorf("%w (%d reused, %d new, %d failed)", err, tally.Reused, tally.New, tally.Failed)
	}
	if o.Journal != nil {
		if unused := o.Journal.Discard(o.batch.recalled); unused > 0 {
			o.log.Warn("an unfinished run has left answers that this one did not use; they stay until you delete their folder",
				"answers", unused, "folder", o.Folder())
		}
	}
	o.log.Info("finished", "reused", tally.Reused, "new", tally.New, "failed", tally.Failed)
	return nil
}

// settle returns an error that says where the results are, unless they are in the output's place.
func (o *Output) settle(err error) error {
	if err == nil {
		err = o.Sync()
	}
	if err == nil {
		return o.putInPlace()
	}
	if draft, statErr := os.Stat(o.Draft()); statErr != nil || draft.Size() == 0 {
		return fmt.Errorf("%w; %s was not written", err, o.Path())
	}
	return fmt.Errorf("%w; %s was not written: the rows so far are in %s, and the same command goes on from there", err, o.Path(), o.Draft())
}

// putInPlace looks at the existing file again, since a night may have passed.
func (o *Output) putInPlace() error {
	loss, err := o.loss()
	if err == nil && loss == "" {
		if err = o.Replace(); err == nil {
			o.log.Info("wrote the results", "output", o.Path(), "model", strings.Join(o.batch.models, ", "))
			return nil
		}
	}
	if err != nil { // such as that of a file that a spreadsheet has open, on Windows
		loss = err.Error()
	}
	beside, err := o.PutBeside()
	if err != nil {
		return fmt.Errorf("%w; %s is unchanged, and the results are in %s", err, o.Path(), o.Draft())
	}
	return fmt.Errorf("the results are in %s, and %s was kept: %s; to replace it, delete it and run the same command",
		beside, o.Path(), loss)
}

// loss is lossOf for the whole draft, whose rows it also compares.
func (o *Output) loss() (string, error) {
	old, err := o.survey(o.Path())
	if err != nil || old.Answers == 0 {
		return lossOf(old, 0), err
	}
	fresh, err := o.survey(o.Draft())
	if loss := lossOf(old, fresh.Answers); err != nil || loss != "" {
		return loss, err
	}
	oldFile, err := os.Open(o.Path())
	if err != nil {
		return "", err
	}
	defer oldFile.Close()
	draft, err := os.Open(o.Draft())
	if err != nil {
		return "", err
	}
	defer draft.Close()
	row, err := results.FirstDropped(o.batch.Format, oldFile, draft)
	if row == 0 {
		return "", err
	}
	return fmt.Sprintf("its row %d answers a job that the new results lack, or have in another order", row), err
}

// Close keeps the journal and the draft of a run that has not ended well.
func (o *Output) Close() {
	if o.Journal != nil {
		o.Journal.Close()
	}
	o.File.Close()
}
