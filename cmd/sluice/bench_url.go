package main

import (
	"context"
	"fmt"
	"os"

	"github.com/sluice/sluice/cmd/sluice/internal/bench"
	"github.com/sluice/sluice/cmd/sluice/internal/jobsfile"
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

func (f *benchFlags) readPrompts() error {
	if f.prompts == "" {
		return nil
	}
	file, err := os.Open(f.prompts)
	if err != nil {
		return err
	}
	defer file.Close()
	entries, err := jobsfile.Read(file)
	for i := 0; err == nil && i < len(entries); i++ {
		f.config.Prompts, err = append(f.config.Prompts, entries[i].Job), entries[i].Err
	}
	if err != nil {
		return fmt.Errorf("%s: %w", f.prompts, err)
	}
	return nil
}
