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
	"github.com/sluice/sluice/cmd/sluice/internal/console"
	"github.com/sluice/sluice/cmd/sluice/internal/jobsfile"
	"github.com/sluice/sluice/internal/text/charset"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// inputFlags say what run and submit send, and how they print the answers.
type inputFlags struct {
	job         jobFlags
	jobsPath    string
	encoding    charset.Encoding
	concurrency int
	json        bool
}

func (f *inputFlags) register(flags *pflag.FlagSet) {
	flags.Var(filePath(&f.jobsPath, ""), "jobs", "run a file of jobs (JSON Lines, or one prompt per line; - is stdin)")
	encodingFlag(flags, &f.encoding)
	f.concurrency = 32
	flags.Var(count(&f.concurrency, 1<<16), "concurrency", "max jobs of the file that run at once")
	flags.BoolVar(&f.json, "json", false, "print the whole result as JSON instead of the text")
	f.job.register(flags)
}

// input is what the user wants answered: a file's entries, a chat, or else one job.
type input struct {
	flags   *inputFlags
	entries []jobsfile.Entry
	chat    bool
	job     client.Job

	printed func(client.Result) // may be nil
}

// read comes before all slow work, so that a mistake in the input shows at once.
func (f *inputFlags) read(ctx context.Context, args []string) (*input, error) {
	if err := f.job.check(); err != nil {
		return nil, err
	}
	in := &input{flags: f}
	prompt := strings.Join(args, " ")
	switch {
	case f.jobsPath != "" && len(args) > 0:
		return nil, wrongCall("give a prompt or --jobs, not both")
	case f.jobsPath != "":
		entries, err := readJobsFile(ctx, f.jobsPath, &f.encoding)
		for i := range entries {
			entries[i].Job = f.job.fill(entries[i].Job)
		}
		return &input{flags: f, entries: entries}, err
	case len(args) == 0 && isTerminal(os.Stdin):
		if f.job.defaults.Raw {
			return nil, wrongCall("a chat needs the chat template; give --raw a prompt")
		}
		in.chat, in.job = true, f.job.fill(client.Job{})
		return in, nil
	case len(args) == 0 || prompt == "-":
		text, err := readText(ctx, "-", &f.encoding, wire.MaxJobBytes)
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

// heapBytes estimates the memory that the input holds.
func (in *input) heapBytes() int64 {
	return jobsfile.HeapBytes(in.entries) + int64(len(in.job.Prompt.Text))
}

// answer sends the input through run and prints what comes back.
func (in *input) answer(ctx context.Context, run console.RunFunc) error {
	c := console.Console{Run: run, Printed: in.printed, Out: os.Stdout, Notes: os.Stderr, JSON: in.flags.json}
	c.Terminal = isTerminal(os.Stdout)
	switch {
	case in.entries != nil:
		return c.Jobs(ctx, in.entries, max(1, in.flags.concurrency))
	case in.chat:
		return c.Chat(ctx, os.Stdin, &in.flags.encoding, in.job)
	}
	_, err := c.Ask(ctx, in.job)
	return err
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }
