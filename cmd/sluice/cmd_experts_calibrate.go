package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/cmd/sluice/internal/jobsfile"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/experts/calibrate"
	"github.com/sluice/sluice/internal/engine/experts/profile"
	"github.com/sluice/sluice/internal/engine/experts/trace"
)

// calibrationBatch jobs run together, and so share their reads.
const calibrationBatch = 8

type calibrateFlags struct {
	routing routingFlags
	trace   string
	json    bool
}

func expertsCalibrateCommand(a *app) *cobra.Command {
	var f calibrateFlags
	cmd := &cobra.Command{
		Use:   "calibrate [JOBS]",
		Short: "Learn from your prompts which experts your jobs use",
		Long: `Run a sample of your prompts, or read a trace of them, and learn three things: use counts that warm the cache,
a classifier that predicts a job's experts from its prompt (for --prefetch job), and the clusters that
'sluice experts pack' orders by. They replace the model's profile.`,
		Example: `  sluice experts calibrate prompts.txt`,
		Args:    cobra.MaximumNArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return f.run(cmd, a, args) },
	}
	defer commandGroup.open(cmd.Flags())()
	f.routing.register(cmd.Flags())
	cmd.Flags().Var(filePath(&f.trace, ""), "trace", "learn from this routing trace file instead of running jobs")
	cmd.Flags().BoolVar(&f.json, "json", false, "print the outcome as JSON")
	return cmd
}

func (f *calibrateFlags) run(cmd *cobra.Command, a *app, args []string) error {
	hasJobs, err := f.routing.takeJobsPath(args)
	if err != nil {
		return err
	}
	if hasJobs == (f.trace != "") {
		return wrongCall("give a file of jobs or prompts, or --trace, and not both")
	}
	var jobs *jobsfile.File
	if hasJobs {
		jobs, err = f.routing.openJobs(cmd.Context(), a)
		if err != nil {
			return err
		}
		defer jobs.Close()
		if jobs.Count < calibrate.MinJobs {
			return fmt.Errorf("calibration needs at least %d jobs, and the file has %d; a few dozen are better",
				calibrate.MinJobs, jobs.Count)
		}
	}
	m, err := openExperts(cmd.Context(), a, &f.routing.model, f.routing.engine.experts.options(""))
	if err != nil {
		return err
	}
	defer m.file.Close()
	if m.files.Profile == "" {
		return wrongCall("calibration writes the profile, so --expert-profile must not be off")
	}
	_, err = profile.LoadCounts(m.files.Profile, m.files.Model)
	if errors.Is(err, profile.ErrForeign) && m.files.Profile == f.routing.engine.experts.profile {
		return fmt.Errorf("expert profile %s: %w; name another file, or delete it", m.files.Profile, err)
	}
	var t *trace.Trace
	if hasJobs {
		t, err = f.runJobs(cmd, a, m, jobs)
	} else {
		t, err = m.readTrace(cmd, f.trace)
	}
	if err != nil {
		return err
	}
	return f.learn(cmd.OutOrStdout(), t, m.files)
}

func (f *calibrateFlags) runJobs(cmd *cobra.Command, a *app, m *expertModel, jobs *jobsfile.File) (*trace.Trace, error) {
	f.routing.engine.experts.profile = experts.Off // A failed run must leave the old one as it is.
	in, out := io.Pipe()
	var running errgroup.Group
	running.Go(func() error {
		defer out.Close()
		return f.routing.record(cmd.Context(), a, m.file, jobs, calibrationBatch, out)
	})
	t, err := trace.Read(in)
	in.CloseWithError(err)
	return t, cmp.Or(running.Wait(), err)
}

func (f *calibrateFlags) learn(out io.Writer, t *trace.Trace, files experts.Files) error {
	classifier, check, err := calibrate.Classifier(t)
	if err != nil {
		return err
	}
	err = cmp.Or(
		calibrate.Counts(t).Save(files.Profile, files.Model),
		calibrate.Clusters(t).Save(files.Clusters, files.Model),
		classifier.Save(files.Classifier, files.Model),
	)
	if err != nil {
		return err
	}
	if f.json {
		return json.NewEncoder(out).Encode(struct {
			Profile string `json:"profile"`
			calibrate.Check
		}{files.Profile, check})
	}
	_, err = fmt.Fprintf(out, `Wrote %s, from %d jobs in %d classes.
Of a held-out job's look-ups, the quarter of the experts that each source rates highest covers:
  classifier  %.3f (confident about %d jobs)
  prefill     %.3f
  counts      %.3f
`, files.Profile, check.Jobs, check.Classes, check.ClassifierCoverage, check.Confident,
		check.PrefillCoverage, check.CountsCoverage)
	return err
}
