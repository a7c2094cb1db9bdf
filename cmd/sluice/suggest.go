package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/text/spelling"
)

// peerFlags gives our names for flags of llama.cpp and vLLM that are spelled quite differently.
var peerFlags = map[string]string{
	"host": "listen", "port": "listen", "api-key": "token", "ctx-size": "context", "max-model-len": "context",
	"parallel": "max-batch", "max-num-seqs": "max-batch", "ubatch-size": "prefill-chunk", "n-predict": "max-tokens",
	"temp": "temperature", "cache-type-k": "kv-type", "cache-type-v": "kv-type", "kv-cache-dtype": "kv-type",
	"spec-type": "speculate", "draft-max": "speculate", "speculative-config": "speculate",
}

// nearestFlag returns the one of the known flags that a user probably meant.
func nearestFlag(name string, known []*pflag.Flag) string {
	var names []string
	for _, flag := range known {
		if !flag.Hidden {
			names = append(names, flag.Name)
		}
	}
	if slices.Contains(names, peerFlags[name]) {
		return peerFlags[name]
	}
	return spelling.Nearest(name, names)
}

func suggestFlag(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok || unknown.GetSpecifiedShortnames() != "" {
		return err
	}
	name := unknown.GetSpecifiedName()
	var owners []string
	for _, other := range cmd.Root().Commands() {
		if other.Flags().Lookup(name) != nil {
			owners = append(owners, other.Name())
		}
	}
	if len(owners) > 0 && cmd.Flags().Lookup(peerFlags[name]) == nil {
		return fmt.Errorf("%w; these commands have it: %s", err, strings.Join(owners, ", "))
	}
	return fmt.Errorf("%w; did you mean %q?", err, "--"+nearestFlag(name, settableFlags(cmd.Flags())))
}
