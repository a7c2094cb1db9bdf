package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/text/charset"
)

func encodingFlag(flags *pflag.FlagSet, encoding *charset.Encoding) {
	flags.Var(encoding, "encoding", "character set of the input file or stdin, such as windows-1252 (default: UTF-8)")
}

// readText reads a file, or stdin for "-". It returns when ctx ends, although a read from a pipe cannot be cancelled.
func readText(ctx context.Context, path string, encoding *charset.Encoding, limitBytes int) ([]byte, error) {
	name, file := "stdin", os.Stdin
	if path != "-" {
		opened, err := os.Open(path)
		if err != nil {
			return nil, wrongCall("%w", err)
		}
		defer opened.Close()
		name, file = path, opened
	}
	var text []byte
	done := make(chan error, 1)
	go func() {
		var err error
		text, err = charset.ReadAll(file, encoding, limitBytes)
		done <- err
	}()
	select {
	case err := <-done:
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		return text, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
