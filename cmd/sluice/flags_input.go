package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/cmd/sluice/internal/batch"
	"github.com/sluice/sluice/cmd/sluice/internal/console"
	"github.com/sluice/sluice/cmd/sluice/internal/results"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/internal/wire/wait"
)

// inputFlags say what run and submit send, and how they print the answers.
type inputFlags struct {
	job   jobFlags
	file  jobsFileFlags
	batch batchFlags
	json  bool
}

func (f *inputFlags) register(flags *pflag.FlagSet) {
	defer promptGroup.open(flags)()
	f.file.register(flags)
	f.batch.register(flags)
	f.job.register(flags)
	flags.BoolVar(&f.json, "json", false, "print the whole result as JSON instead of the text")
}

// input is what the user wants answered: a file's jobs, a chat, or else one job.
type input struct {
	flags  *inputFlags
	batch  *batch.Batch
	output *batch.Output
	chat   bool
	job    client.Job

	printed func(client.Result) // may be nil
}

// read comes before all slow work, so that a mistake in the input shows at once. The caller must close the input.
func (f *inputFlags) read(ctx context.Context, a *app, args []string) (*input, error) {
	if err := f.checkBatch(); err != nil {
		return nil, err
	}
	if err := f.job.prepare(a); err != nil {
		return nil, err
	}
	in := &input{flags: f}
	prompt := strings.Join(args, " ")
	switch {
	case f.file.path != "" && len(args) > 0:
		return nil, wrongCall("give a prompt or --jobs, not both")
	case f.file.path != "" && f.job.images != nil:
		return nil, wrongCall("--image goes with a prompt: in a file of jobs, put the images in the messages")
	case f.file.path != "":
		var err error
		in.batch, in.output, err = f.openBatch(ctx, a)
		return in, err
	case len(args) == 0 && isTerminal(os.Stdin):
		if f.job.defaults.Raw {
			return nil, wrongCall("a chat needs the chat template; give --raw a prompt")
		}
		in.chat, in.job = true, f.job.fill(client.Job{})
		return in, nil
	case len(args) == 0 || prompt == "-":
		text, err := readText(ctx, "-", &f.file.encoding, wire.MaxJobBytes)
		if err != nil {
			return nil, err
		}
		prompt = string(text)
		if !f.job.defaults.Raw {
			prompt = strings.TrimRight(prompt, "\r\n") // as the shell does in $(cat FILE)
		}
	}
	in.job.Prompt.Text = prompt
	if err := in.job.Validate(); err != nil {
		if f.json {
			err = errors.Join(err, json.NewEncoder(os.Stdout).Encode(protocol.Failure("", err)))
		}
		return nil, err
	}
	in.job = f.job.fill(in.job)
	return in, nil
}

func (in *input) close() {
	if in.batch != nil {
		in.output.Close()
		in.batch.File.Close()
	}
}

// answer sends the input through run and writes what comes back. Its error must then go through finish.
func (in *input) answer(ctx context.Context, run console.RunFunc) error {
	if in.batch != nil {
		in.batch.Written = in.printed
		return in.batch.Run(ctx, retryOverloaded(run), in.output.Journal)
	}
	c := console.Console{Run: run, Printed: in.printed, Out: os.Stdout, Notes: os.Stderr, JSON: in.flags.json}
	c.Terminal = isTerminal(os.Stdout)
	if in.chat {
		return c.Chat(ctx, os.Stdin, &in.flags.file.encoding, in.job)
	}
	result, err := c.Ask(ctx, in.job)
	if failure := results.Failure(&in.job, &result, in.flags.job.schema); err == nil && failure != nil {
		return failure
	}
	return err
}

// finish puts a batch's results in place, and has the last word in the log.
func (in *input) finish(err error) error {
	if in.batch == nil {
		return err
	}
	return in.output.Finish(err)
}

// retryOverloaded sends a job again for as long as the pipeline has no room for it.
func retryOverloaded(run console.RunFunc) console.RunFunc {
	return func(ctx context.Context, job client.Job, onDelta func(client.Delta) error) (result client.Result) {
		_ = wait.Retry(ctx, func() bool { // if ctx ends, the last refusal is the result
			result = run(ctx, job, onDelta)
			return !errors.Is(result.Err(), client.ErrOverloaded) || !result.Error.Retryable
		})
		return result
	}
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }
