package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/cmd/sluice/internal/perplexity"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/text/charset"
)

const maxPerplexityBytes = 64 << 20

func perplexityCommand(a *app) *cobra.Command {
	var model modelFlags
	var sizes engineFlags
	var encoding charset.Encoding
	var asJSON bool
	options := perplexity.Options{Window: 512}
	cmd := &cobra.Command{
		Use:   "perplexity FILE",
		Short: "Measure a model's perplexity on a text file, as llama-perplexity does",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			text, err := readText(cmd.Context(), args[0], &encoding, maxPerplexityBytes)
			if err != nil {
				return err
			}
			if bytes.ContainsRune(text, '\r') {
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
			tokens := append(tok.EncodeRaw(""), tok.EncodeEscaped(tok.Escape(string(text)))...)
			task := progress.To(os.Stderr, a.log).Count("windows", int64(options.Count(len(tokens))))
			result, err := perplexity.Measure(cmd.Context(), e, tokens, options, func(done int) { task.Set(int64(done)) })
			task.End()
			if err != nil {
				return err
			}
			if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(result)
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "perplexity %.4f ± %.4f over %d tokens\n",
				result.Perplexity, result.StandardError, result.ScoredTokens)
			return err
		},
	}
	defer commandGroup.open(cmd.Flags())()
	model.register(cmd.Flags())
	sizes.register(cmd.Flags())
	encodingFlag(cmd.Flags(), &encoding)
	cmd.Flags().Var(count(&options.Window, 1<<24), "window",
		"tokens in a chunk, like llama-perplexity's -c; the second half is scored")
	cmd.Flags().Var(count(&options.Windows, 1<<24), "windows",
		"max chunks to score, like llama-perplexity's --chunks (default: all)")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the result as JSON")
	return cmd
}
