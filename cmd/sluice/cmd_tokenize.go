package main

import (
	"encoding/json"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/text/charset"
)

const maxTokenizeBytes = 16 << 20

func tokenizeCommand(a *app) *cobra.Command {
	model := modelFlags{headerOnly: true}
	var encoding charset.Encoding
	cmd := &cobra.Command{
		Use:   "tokenize [TEXT]",
		Short: "Print the token ids of a text, or of stdin, as a JSON array",
		Long:  "Print the token ids of a text, or of stdin, as a JSON array.\nSpecial tokens in the text are parsed; no BOS is added.",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			text := []byte(strings.Join(args, " "))
			if len(args) == 0 {
				text, err = readText(cmd.Context(), "-", &encoding, maxTokenizeBytes)
			} else if !charset.IsText(text) {
				err = errors.New("the argument is not valid UTF-8; give the text on stdin, with --encoding")
			}
			if err != nil {
				return err
			}
			file, tok, err := model.openWithTokenizer(cmd.Context(), a)
			if err != nil {
				return err
			}
			defer file.Close()
			return json.NewEncoder(cmd.OutOrStdout()).Encode(tok.Encode(string(text)))
		},
	}
	defer commandGroup.open(cmd.Flags())()
	model.register(cmd.Flags())
	encodingFlag(cmd.Flags(), &encoding)
	return cmd
}
