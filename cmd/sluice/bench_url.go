package main

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/cmd/sluice/internal/bench"
)

// measureServer measures over HTTP. Like measureRemote, it reads a tokenizer only if a model is named.
func (f *benchFlags) measureServer(ctx context.Context, a *app, modelNamed bool) error {
	server, err := bench.NewServer(ctx, f.url, f.apiKey, f.servedModel)
	if err != nil {
		return err
	}
	if modelNamed {
		if err := f.readTokenizer(ctx, a); err != nil {
			return err
		}
	}
	f.config.Run, f.config.TellsCache = server.Run, server.TellsCache
	f.config.Warming = bench.StatsFunc(server.Stats).Warming
	return f.measure(ctx, a)
}

func (f *benchFlags) readPrompts(ctx context.Context) error {
	if f.prompts == "" {
		return nil
	}
	entries, err := readJobsFile(ctx, f.prompts, &f.encoding)
	for _, entry := range entries {
		if entry.Err != nil {
			return fmt.Errorf("%s: %w", f.prompts, entry.Err)
		}
		f.config.Prompts = append(f.config.Prompts, entry.Job)
	}
	return err
}
