package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/cmd/sluice/internal/jobsfile"
	"github.com/sluice/sluice/cmd/sluice/internal/perplexity"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/host/progress"
)

const maxPerplexityBytes = 64 << 20

func perplexityCommand(a *app) *cobra.Command {
	var model modelFlags
	var sizes engineFlags
	var asJSON bool
	options := perplexity.Options{Window: 512}
	cmd := &cobra.Command{
		Use:   "perplexity FILE",
		Short: "Measure how well a model predicts a text, as llama-perplexity does",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			text, err := readTextFile(args[0], maxPerplexityBytes)
			if err != nil {
				return err
			}
			if strings.Contains(text, "\r") {
				a.log.Warn("the text has CR or CRLF line ends; they are scored as they are, so a copy with LF gives another figure")
			}
			file, tok, err := model.openWithTokenizer(cmd.Context(), a)
			if err != nil {
				return err
			}
			defer file.Close()
			e, err := engine.Open(cmd.Context(), file, sizes.config(a, &model))
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, e.Close()) }()

			options.Start, options.Decode = tok.EncodeRaw(""), len(e.Info().Lossy) > 0
			tokens := append(tok.EncodeRaw(""), tok.EncodeEscaped(tok.Escape(text))...)
			task := progress.To(os.Stderr, a.log).Count("windows", int64(options.Count(len(tokens))))
			result, err := perplexity.Measure(cmd.Context(), e, tokens, options, func(done int) { task.Set(int64(done)) })
			task.End()
			if err != nil {
				return err
			}
			if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(result)
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "perplexity %.4f ± %.4f over %d tokens\n", result.Perplexity, result.StandardError, result.ScoredTokens)
			return err
		},
	}
	model.register(cmd.Flags())
	sizes.register(cmd.Flags())
	cmd.Flags().Var(count{&options.Window, 1 << 24}, "window", "tokens computed together, of which the second half is scored")
	cmd.Flags().Var(count{&options.Windows, 1 << 24}, "windows", "most windows to score (default: the whole text)")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the result as JSON")
	return cmd
}

func readTextFile(path string, limitBytes int) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", wrongCall("%w", err)
	}
	defer file.Close()
	text, err := jobsfile.ReadText(file, limitBytes)
	if err == nil {
		err = checkUTF8(string(text))
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return string(text), nil
}
